package sandboxtest

import (
	"os"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const widgets = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.test.muster.dev}
spec:
  group: test.muster.dev
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: test.muster.dev/v1
kind: Widget
metadata: {name: one}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kept}
`

func TestControlPlane(t *testing.T) {
	c := Start(t)
	c.Apply(widgets)

	config, err := clientcmd.BuildConfigFromFlags("", c.KubeconfigFor(c.As("team", "reader")))
	c.must(err)
	_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Pods("team").List(t.Context(), metav1.ListOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("a service account with no role listed pods: got %v, want Forbidden", err)
	}

	c.RestartAPIServer()
	if _, err := c.Client.CoreV1().ConfigMaps("muster-system").Get(t.Context(), "kept", metav1.GetOptions{}); err != nil {
		t.Errorf("after a restart: %v", err)
	}

	c.Stop()
	if _, err := os.Stat(c.Dir); !os.IsNotExist(err) || !c.Etcd.Exited() || !c.APIServer.Exited() {
		t.Errorf("Stop left a process or the folder behind (stat: %v)", err)
	}
}
