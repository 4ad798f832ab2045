package faultproxy_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"

	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/sandboxtest"
)

func TestProxy(t *testing.T) {
	s := sandboxtest.NewStory(t)
	proxy, _ := s.Proxy()
	through, namespace := kubernetes.NewForConfigOrDie(proxy.RESTConfig), s.Namespace("faults")
	direct := s.Client.CoreV1().ConfigMaps(namespace)
	informer := coreinformers.NewConfigMapInformer(through, namespace, 0, nil)
	go informer.RunWithContext(t.Context())

	for _, c := range []struct {
		name   string
		faults faultproxy.Faults
		answer func(error) bool
		stored bool
	}{
		{"fail", faultproxy.Faults{Fail: 1}, apierrors.IsInternalError, false},
		{"fail-after", faultproxy.Faults{FailAfter: 1}, apierrors.IsInternalError, true},
		{"timeout", faultproxy.Faults{Timeout: 1}, apierrors.IsTimeout, false},
		{"timeout-after", faultproxy.Faults{TimeoutAfter: 1}, apierrors.IsTimeout, true},
		{"throttle", faultproxy.Faults{Throttle: 1}, apierrors.IsTooManyRequests, false},
		{"unmatched", faultproxy.Faults{Fail: 1, Match: faultproxy.Bindings}, func(err error) bool { return err == nil }, true},
	} {
		proxy.Set(c.faults)
		err := through.CoreV1().RESTClient().Post().Namespace(namespace).Resource("configmaps").MaxRetries(0).
			Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: c.name}}).Do(t.Context()).Error()
		if _, missing := direct.Get(t.Context(), c.name, metav1.GetOptions{}); !c.answer(err) || (missing == nil) != c.stored {
			t.Errorf("%s: the client got %v, and a read got %v", c.name, err, missing)
		}
	}
	if writes := proxy.Writes(); len(writes) != 6 || writes[1].Fault != "FailAfter" {
		t.Errorf("recorded %v", writes)
	}

	s.Eventually("three ConfigMaps in the cache", func() bool { return len(informer.GetStore().List()) == 3 })
	proxy.Cut()
	if err := direct.Delete(t.Context(), "unmatched", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	proxy.Mend()
	s.Eventually("a relist that shows the deletion", func() bool { return proxy.Relists() == 1 && len(informer.GetStore().List()) == 2 })
}
