// Command floor binds each pod to the next node in turn and checks nothing, against the cluster in $KUBECONFIG.
// No scheduler can be faster on the same control plane. It is a program of its own so that it starts at once.
package main

import (
	"context"
	"errors"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	client, err := sandbox.NewClient(config)
	if err != nil {
		return err
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if len(nodes.Items) == 0 {
		return errors.New("there are no nodes")
	}
	informer := coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, nil)
	inFlight, next := make(chan struct{}, 64), 0
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
		pod := object.(*corev1.Pod)
		if pod.Spec.NodeName != "" || pod.Spec.SchedulerName != world.Floor.SchedulerName {
			return
		}
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
			Target: corev1.ObjectReference{Kind: "Node", Name: nodes.Items[next%len(nodes.Items)].Name}}
		next++
		inFlight <- struct{}{}
		go func() {
			defer func() { <-inFlight }()
			if err := client.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{}); err != nil {
				log.Print(err)
			}
		}()
	}})
	if err == nil {
		informer.RunWithContext(ctx)
	}
	return err
}
