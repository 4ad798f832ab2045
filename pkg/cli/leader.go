package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/utils/ptr"
)

// leaseName names the Lease that the scheduler's replicas compete for.
const leaseName = "muster"

// leader is the replica that holds the Lease.
type leader struct {
	Namespace, Pod string
	// Since is when it won the Lease, and Expires when that runs out unless it is renewed, both by the leader's clock.
	Since, Expires time.Time
}

// findLeader reads the Lease. An error of the API server stays visible to apierrors.IsForbidden and its like.
func findLeader(ctx context.Context, client kubernetes.Interface, namespace string) (leader, error) {
	lease, err := client.CoordinationV1().Leases(namespace).Get(ctx, leaseName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return leader{}, fmt.Errorf("no scheduler has led in namespace %s (if Muster runs elsewhere, set --scheduler-namespace; "+
			"if it runs without leader election, set --status-url): %w", namespace, err)
	} else if err != nil {
		return leader{}, fmt.Errorf("finding the leader: %w", err)
	}
	pod, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	if pod == "" {
		return leader{}, fmt.Errorf("nobody holds Lease %s/%s: the scheduler is stopped, or is changing leaders", namespace, leaseName)
	}
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	return leader{Namespace: namespace, Pod: pod, Since: ptr.Deref(lease.Spec.AcquireTime, metav1.MicroTime{}).Time,
		Expires: ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Add(duration)}, nil
}

// forward opens a local port that leads to a port of the leader, until stop is called.
func (l leader) forward(ctx context.Context, config *rest.Config, client kubernetes.Interface, port uint16) (local uint16, stop func(), err error) {
	dialer, err := l.dialer(config, client)
	if err != nil {
		return 0, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	ready, ended := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddressesForStreamingWithContext(ctx, dialer, []string{"127.0.0.1"},
		[]string{fmt.Sprintf("0:%d", port)}, ready, io.Discard, io.Discard)
	if err != nil {
		cancel()
		return 0, nil, err
	}
	go func() { ended <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
		var ports []portforward.ForwardedPort
		if ports, err = forwarder.GetPorts(); err == nil {
			return ports[0].Local, cancel, nil
		}
	case err = <-ended:
		err = cmp.Or(l.refusal(ctx, client), err)
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(statusTimeout):
		err = context.DeadlineExceeded
	}
	cancel()
	return 0, nil, fmt.Errorf("port-forwarding to the leader, pod %s/%s: %w", l.Namespace, l.Pod, err)
}

// dialer connects as kubectl port-forward does: by WebSocket, or by SPDY where something on the way refuses that.
func (l leader) dialer(config *rest.Config, client kubernetes.Interface) (httpstream.Dialer, error) {
	address := client.CoreV1().RESTClient().Post().Resource("pods").Namespace(l.Namespace).Name(l.Pod).SubResource("portforward").URL()
	websocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	direct := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	return portforward.NewFallbackDialerForStreaming(websocket, direct, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}), nil
}

// refusal asks whether RBAC is what stopped a port-forward, since the forwarder passes errors on only as text.
func (l leader) refusal(ctx context.Context, client kubernetes.Interface) error {
	review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "create", Resource: "pods", Subresource: "portforward", Namespace: l.Namespace, Name: l.Pod}}}, metav1.CreateOptions{})
	if err == nil && !review.Status.Allowed {
		return apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, l.Pod, errors.New("you may not create pods/portforward"))
	}
	return nil
}
