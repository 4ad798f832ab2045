// The status API's values, as pkg/status writes them, and what the console's modules pass each other.

/** Millicores, bytes and counts, by resource name. */
type Amount = Record<string, number | undefined>;
type State = "Waiting" | "Starting" | "Running" | "Holding" | "Finished";

interface Page<T> { total: number; offset: number; next?: number; items: T[] }

interface Overview {
  leader: boolean;
  capacity: Amount; used: Amount; held: Amount;
  nodes: number; closedNodes: number;
  states: Partial<Record<State, number>>;
  blocked: number;
  reasons: Record<string, number>;
  queueFileRefused: boolean;
}

interface Queue {
  path: string; parent?: string; leaf: boolean; state: string; dynamic?: boolean;
  guaranteed?: Amount; max?: Amount; maxApplications?: number;
  used: Amount; held: Amount; waiting: Amount;
  runningApplications: number; waitingApplications: number;
}

interface Application {
  namespace: string; id: string; name: string; pod: string; queue?: string; user: string; priority?: number;
  state: State;
  submitted: string; admitted?: string; ended?: string;
  wanted: number; bound: number; pending: number; position?: number;
  used: Amount; held: Amount;
  reason?: { kind: string; message: string };
}

interface Explanation extends Application {
  driver?: Amount;
  groups: { name: string; count: number; min: number; requests: Amount }[] | null;
  source?: string;
  suggestions?: string[]; advice?: string[];
  ahead?: Application[]; holders?: Application[];
  timeline: { at: string; what: string }[] | null;
  places?: { node: string; pods: number; slots: number }[];
}

interface ClusterNode { name: string; zone?: string; allocatable: Amount; used: Amount; held: Amount; closed?: string }

interface QueueFile { text: string; origin?: string; applied?: string; edited?: string; errors?: string[]; warnings?: string[] }

type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | undefined>;

/** What follows the # of the address. */
interface Route { path: string[]; params: URLSearchParams }

/** Fetches what it needs and returns the page's content. */
type View = (route: Route, overview: Overview) => Promise<Child>;

interface Column<T> { title: string; class?: string; cell: (item: T) => Child }
