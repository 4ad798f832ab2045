package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"muster.dev/muster/pkg/status"
)

// watchInterval is how often --watch looks again. The scheduler's snapshot is never newer than this.
const watchInterval = time.Second

// applicationSource is the status API or, failing that, the user's own pods.
type applicationSource interface {
	applications(context.Context, status.Query) ([]status.Application, error)
	explain(ctx context.Context, namespace, name string) (*status.Explanation, error)
}

// session is one command's connection to the scheduler. It is made when first needed, and again after a failure.
type session struct {
	env    *Env
	client *statusClient
	pods   *podSource
	// denied is set once the user's RBAC has refused the way to the leader.
	denied         bool
	schedulerNames []string
	warned         string
}

func (s *session) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.schedulerNames, "scheduler-name", []string{"muster"},
		"The names that Muster serves; needed only to tell its pods from others when the leader cannot be asked")
}

func (s *session) status(ctx context.Context) (_ *statusClient, err error) {
	if s.client == nil {
		s.client, err = s.env.openStatus(ctx)
	}
	return s.client, err
}

// source prefers the leader, which knows the line and the other tenants, to the user's own pods.
func (s *session) source(ctx context.Context) (applicationSource, error) {
	if s.denied {
		return s.pods, nil
	}
	client, cause := s.status(ctx)
	if cause == nil || s.env.StatusURL != "" {
		return client, cause
	}
	if s.pods == nil {
		kube, err := s.env.clientset()
		if err != nil {
			return nil, err
		}
		s.pods = &podSource{client: kube, schedulerNames: s.schedulerNames}
	}
	if s.denied = apierrors.IsForbidden(cause); s.denied {
		s.warn("you may not port-forward to the scheduler, so this comes from your own pods alone")
	} else {
		s.warn(fmt.Sprintf("%v; this comes from your own pods alone", cause))
	}
	return s.pods, nil
}

func (s *session) close() {
	if s.client != nil {
		s.client.close()
		s.client = nil
	}
}

// warn says a thing once, however often a watch meets it.
func (s *session) warn(text string) {
	if text != s.warned {
		_, _ = fmt.Fprintln(s.env.ErrOut, "Warning:", oneLine(text))
	}
	s.warned = text
}

// run calls show once or, under --watch, until ctx ends. A watch that has begun outlives a change of leader.
func (s *session) run(ctx context.Context, watch bool, show func() error) error {
	defer s.close()
	if err := show(); err != nil || !watch {
		return err
	}
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		var failure *status.Failure
		switch err := show(); {
		case err == nil || ctx.Err() != nil:
		case errors.As(err, &failure) && failure.Code == http.StatusNotFound:
			return err
		default:
			s.warn(fmt.Sprintf("%v; trying again", err))
			s.close()
		}
	}
}
