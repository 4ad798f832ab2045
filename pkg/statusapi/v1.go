package statusapi

import (
	"math"
	"net/http"
	"net/url"
	"strconv"

	"muster.dev/muster/pkg/advice"
	"muster.dev/muster/pkg/status"
)

func (s *server) routeAPI() {
	s.mux.Handle("/api/v1/overview", s.shared(overview))
	s.mux.Handle("/api/v1/queues", s.shared(ofLeader(queues)))
	s.mux.Handle("/api/v1/applications", s.shared(ofLeader(applications)))
	s.mux.HandleFunc("/api/v1/applications/{namespace}/{name}", s.explain)
	s.mux.Handle("/api/v1/nodes", s.shared(ofLeader(nodes)))
	s.mux.Handle("/api/v1/queuefile", s.shared(ofLeader(queueFile)))
	s.mux.Handle("/api/", s.fresh(noSuchPath))
}

func overview(snapshot *status.Snapshot, _ *http.Request) (any, *status.Failure) {
	return snapshot.Overview(), nil
}

func queueFile(snapshot *status.Snapshot, _ *http.Request) (any, *status.Failure) {
	return snapshot.QueueFile, nil
}

// queues answers with the whole tree unless it is asked for a page: half a tree is of little use.
func queues(snapshot *status.Snapshot, r *http.Request) (any, *status.Failure) {
	return page(snapshot.Queues, r.URL.Query(), status.MaxPageSize)
}

func nodes(snapshot *status.Snapshot, r *http.Request) (any, *status.Failure) {
	return page(snapshot.Nodes, r.URL.Query(), status.DefaultPageSize)
}

func applications(snapshot *status.Snapshot, r *http.Request) (any, *status.Failure) {
	filters, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, fail(http.StatusBadRequest, "%v", err)
	}
	filters.Del("offset")
	filters.Del("limit")
	query, err := status.ParseQuery(filters)
	if err != nil {
		return nil, fail(http.StatusBadRequest, "%v", err)
	}
	return page(query.Select(snapshot.Applications), r.URL.Query(), status.DefaultPageSize)
}

// explain pays for a snapshot only to tell a standby from a leader that knows no such name.
func (s *server) explain(w http.ResponseWriter, r *http.Request) {
	found, ok := s.source.Explain(r.PathValue("namespace"), r.PathValue("name"))
	if !ok {
		s.fresh(ofLeader(noSuchApplication))(w, r)
		return
	}
	explanation := *found
	explanation.Advice = advice.For(found)
	encode(http.StatusOK, explanation).send(w, r)
}

func noSuchApplication(_ *status.Snapshot, r *http.Request) (any, *status.Failure) {
	return nil, fail(http.StatusNotFound, "Muster knows no application or pod %q in namespace %q", r.PathValue("name"), r.PathValue("namespace"))
}

func page[T any](list []T, values url.Values, defaultSize int) (any, *status.Failure) {
	offset, failure := number(values, "offset", 0, 0, math.MaxInt32)
	if failure != nil {
		return nil, failure
	}
	limit, failure := number(values, "limit", defaultSize, 1, status.MaxPageSize)
	if failure != nil {
		return nil, failure
	}
	return status.PageOf(list, offset, limit), nil
}

func number(values url.Values, key string, unset, least, most int) (int, *status.Failure) {
	if !values.Has(key) {
		return unset, nil
	}
	n, err := strconv.Atoi(values.Get(key))
	if err != nil || n < least || n > most {
		return 0, fail(http.StatusBadRequest, "%s is %q, not a whole number from %d to %d", key, values.Get(key), least, most)
	}
	return n, nil
}
