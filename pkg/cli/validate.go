package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"muster.dev/muster/pkg/queuefile"
	"muster.dev/muster/pkg/queues"
)

// maxValidateInput bounds a manifest, which may hold much more than the queue file.
const maxValidateInput = 16 << 20

func newValidateCommand(env *Env) *cobra.Command {
	var configMap string
	cmd := &cobra.Command{
		Use:   "validate FILE",
		Short: "Check a queue file, and print the tree that it gives",
		Long: `Check a queue file as the scheduler would, without a cluster.

FILE, or - for standard input, is a bare queues.yaml or a manifest that holds the ConfigMap among other documents.
YuniKorn's yunikorn-defaults and yunikorn-configs work too, and their settings that behave differently are listed.

Errors, warnings and notes go to standard error, and the tree to standard output. Only errors make it exit with 1.`,
		Example: `  muster validate queues.yaml
  kubectl get configmaps -n yunikorn -o yaml | muster validate -`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			name, text, err := env.readInput(args[0], maxValidateInput, "give only the queue file, which may have 1 MiB, or its ConfigMap")
			if err != nil {
				return err
			}
			return validateInput(text, configMap).print(env, name)
		},
	}
	cmd.Flags().StringVar(&configMap, "queues-configmap", queuefile.DefaultName, "Name of the ConfigMap to look for in a manifest")
	return cmd
}

// validation is the outcome for one input, with its lines counted in that input.
type validation struct {
	findings queues.Findings
	trees    []validatedTree
}

type validatedTree struct {
	configMap string
	config    *queues.Config
}

func (v *validation) add(severity queues.Severity, line int, message string) {
	v.findings = append(v.findings, queues.Finding{Severity: severity, Line: line, Message: message})
}

// check parses one queue file. locate moves each finding to its place in the input.
func (v *validation) check(configMap string, text []byte, locate func(queues.Finding) queues.Finding) {
	config, findings := queues.Parse(text)
	if config != nil && config.Builtin() {
		findings = append(findings, queues.Finding{Severity: queues.SeverityWarning, Line: 1,
			Message: "the queue file is empty, which gives each namespace an unlimited queue"})
	}
	for _, f := range findings {
		v.findings = append(v.findings, locate(f))
	}
	v.trees = append(v.trees, validatedTree{configMap, config})
}

func (v *validation) print(env *Env, name string) error {
	slices.SortStableFunc(v.findings, func(a, b queues.Finding) int { return cmp.Compare(a.Line, b.Line) })
	remarks := bufio.NewWriter(env.ErrOut)
	for _, f := range v.findings {
		_, _ = fmt.Fprintln(remarks, oneLine(fmt.Sprintf("%s: line %d: %s: %s", name, f.Line, f.Severity, f.Message)))
	}
	if err := remarks.Flush(); err != nil {
		return err
	}
	if count := len(v.findings.Errors()); count > 0 {
		return errors.New(name + " has " + counted(count, "error"))
	}
	out := bufio.NewWriter(env.Out)
	for _, tree := range v.trees {
		if len(v.trees) > 1 {
			_, _ = fmt.Fprintf(out, "\nConfigMap %s\n", oneLine(tree.configMap))
		}
		_, _ = out.WriteString(describeConfig(tree.config))
	}
	return out.Flush()
}

func describeConfig(config *queues.Config) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, "QUEUE\tTYPE\tGUARANTEED\tMAX\tAPPLICATIONS\tSETTINGS")
	for q := range config.Root.Subtree() {
		kind, applications := "parent", ""
		if q.Leaf {
			kind = "leaf"
		}
		if q.MaxApplications > 0 {
			applications = strconv.Itoa(q.MaxApplications)
		}
		cells := []string{q.Path, kind, q.Guaranteed.String(), q.Max.String(), applications, strings.Join(q.Settings(), "; ")}
		for i, cell := range cells {
			cells[i] = cmp.Or(oneLine(cell), "-")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // into memory

	text.WriteString("\nPlacement, in order:\n")
	rules := config.Rules()
	if len(rules) == 0 {
		rules = []string{"the leaf that the pod names", "the leaf named after its namespace"}
	}
	if fallback := config.Find("root.default"); fallback != nil && fallback.Leaf {
		rules = append(rules, fallback.Path)
	}
	for i, rule := range rules {
		fmt.Fprintf(&text, "  %d. %s\n", i+1, oneLine(rule))
	}
	order := "most used"
	if config.NodeSort.Spread {
		order = "least used"
	}
	fmt.Fprintf(&text, "Nodes: %s first\n", order)
	if !config.Reclaim {
		text.WriteString("Reclaim: off\n")
	}
	return text.String()
}
