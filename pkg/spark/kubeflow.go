package spark

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Application is what the webhook of Kubeflow's operator adds to pods from a SparkApplication.
// The rest of that resource reaches spark.properties and the template.
type Application struct {
	BatchScheduler   string
	Volumes          []corev1.Volume
	Driver, Executor role
}

type role struct {
	SchedulerName, PriorityClassName, MemoryLimit string

	NodeSelector             map[string]string
	Affinity                 *corev1.Affinity
	Tolerations              []corev1.Toleration
	Sidecars, InitContainers []corev1.Container
	VolumeMounts             []corev1.VolumeMount
	Ports                    []corev1.ContainerPort
	HostNetwork              bool
	GPU                      struct {
		Name     corev1.ResourceName
		Quantity int64
	}
}

// ReadApplication reads the content of a Kubeflow SparkApplication.
func ReadApplication(object map[string]any) (*Application, error) {
	spec, _ := object["spec"].(map[string]any)
	wanted := map[string]any{}
	for _, field := range []string{"batchScheduler", "volumes", "driver", "executor"} {
		wanted[field] = spec[field]
	}
	app := &Application{}
	if err := decode(wanted, app, json.Unmarshal); err != nil {
		return nil, fmt.Errorf("the SparkApplication cannot be used: %w", err)
	}
	return app, nil
}

// mutate does to an executor what the webhook will. Its Spark container comes last.
func (a *Application) mutate(pod *corev1.Pod) {
	e, spec := &a.Executor, &pod.Spec
	main := &spec.Containers[len(spec.Containers)-1]
	main.Ports = append(main.Ports, e.Ports...)
	if e.GPU.Name != "" && e.GPU.Quantity > 0 {
		main.Resources.Limits[e.GPU.Name] = *resource.NewQuantity(e.GPU.Quantity, resource.DecimalSI)
	}
	if bytes, ok := parseSize(e.MemoryLimit, 1); ok {
		main.Resources.Limits[corev1.ResourceMemory] = *resource.NewQuantity(bytes, resource.BinarySI)
	}
	spec.Containers = addContainers(spec.Containers, e.Sidecars)
	spec.InitContainers = addContainers(spec.InitContainers, e.InitContainers)
	for _, volume := range a.Volumes {
		mounted := slices.ContainsFunc(e.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name })
		if mounted && !strings.HasPrefix(volume.Name, spillPrefix) { // spill volumes come as Spark settings
			spec.Volumes = append(spec.Volumes, volume)
		}
	}
	maps.Copy(spec.NodeSelector, e.NodeSelector)
	spec.Affinity = cmp.Or(e.Affinity, spec.Affinity)
	spec.Tolerations = append(spec.Tolerations, e.Tolerations...)
	spec.PriorityClassName = cmp.Or(e.PriorityClassName, spec.PriorityClassName)
	spec.HostNetwork = spec.HostNetwork || e.HostNetwork
}

func addContainers(containers, more []corev1.Container) []corev1.Container {
	for i := range more {
		if !slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Name == more[i].Name }) {
			containers = append(containers, slimContainer(&more[i]))
		}
	}
	return containers
}
