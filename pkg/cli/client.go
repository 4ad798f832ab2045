package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"muster.dev/muster/pkg/status"
)

// statusTimeout bounds one call to the status API.
const statusTimeout = 30 * time.Second

// statusClient reads the status API.
type statusClient struct {
	base *url.URL
	// where names the server for people: a forwarded port's own address would mean nothing to them.
	where string
	close func()
}

// openStatus goes to --status-url, or else port-forwards to the leader with the user's own credentials.
func (env *Env) openStatus(ctx context.Context) (*statusClient, error) {
	if env.StatusURL != "" {
		base, err := url.Parse(env.StatusURL)
		if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" {
			return nil, errors.New("--status-url must be an http or https URL, such as http://127.0.0.1:9080")
		}
		return &statusClient{base: base, where: base.Redacted(), close: func() {}}, nil
	}
	config, err := env.Kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	client, err := env.clientset()
	if err != nil {
		return nil, err
	}
	found, err := findLeader(ctx, client, env.schedulerNamespace())
	if err != nil {
		return nil, err
	}
	port := cmp.Or(env.StatusPort, defaultStatusPort)
	local, stop, err := found.forward(ctx, config, client, port)
	if err != nil {
		return nil, err
	}
	return &statusClient{base: &url.URL{Scheme: "http", Host: fmt.Sprintf("127.0.0.1:%d", local)},
		where: fmt.Sprintf("port %d of pod %s/%s", port, found.Namespace, found.Pod), close: stop}, nil
}

// get decodes the answer at a path below /api/v1. The server's own refusals come back as a *status.Failure.
func (c *statusClient) get(ctx context.Context, into any, query url.Values, path ...string) error {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	address := c.base.JoinPath("api", "v1")
	for _, element := range path {
		// An escaped dot keeps a name like ".." from being taken for a step up.
		address = address.JoinPath(strings.ReplaceAll(url.PathEscape(element), ".", "%2E"))
	}
	address.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("no answer from the status API at %s: %w", c.where, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	decoder := json.NewDecoder(response.Body)
	if response.StatusCode != http.StatusOK {
		if failure := new(status.Failure); decoder.Decode(failure) == nil && failure.Message != "" {
			return failure
		}
		return fmt.Errorf("%s answered %s: is that Muster's status address?", c.where, response.Status)
	}
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%s did not answer as Muster's status API does: %w", c.where, err)
	}
	return nil
}

// getAll reads every page of a list.
func getAll[T any](ctx context.Context, c *statusClient, query url.Values, path string) (all []T, err error) {
	query.Set("limit", strconv.Itoa(status.MaxPageSize))
	for {
		var page status.Page[T]
		if err := c.get(ctx, &page, query, path); err != nil {
			return nil, err
		}
		if all = append(all, page.Items...); page.Next <= page.Offset {
			return all, nil
		}
		query.Set("offset", strconv.Itoa(page.Next))
	}
}

func (c *statusClient) queues(ctx context.Context) ([]status.Queue, error) {
	return getAll[status.Queue](ctx, c, url.Values{}, "queues")
}

func (c *statusClient) applications(ctx context.Context, query status.Query) ([]status.Application, error) {
	return getAll[status.Application](ctx, c, query.Values(), "applications")
}

func (c *statusClient) explain(ctx context.Context, namespace, name string) (*status.Explanation, error) {
	explanation := new(status.Explanation)
	return explanation, c.get(ctx, explanation, nil, "applications", namespace, name)
}
