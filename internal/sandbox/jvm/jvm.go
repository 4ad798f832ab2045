// Package jvm runs Spark's driver and executor pods as local processes, doing what the Spark image's entry point does.
// Nothing isolates them: a pod runs with the rights of whoever started the sandbox.
package jvm

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
)

const (
	loopback = "127.0.0.1"
	// imageHome is where Spark's image keeps what Runtime.SparkHome holds.
	imageHome = "/opt/spark"
)

// Runtime runs the pods of a real spark-submit.
type Runtime struct {
	ControlPlane *sandbox.ControlPlane
	SparkHome    string
}

var _ world.Runtime = (*Runtime)(nil)

// New checks that sparkHome holds Spark.
func New(cp *sandbox.ControlPlane, sparkHome string) (*Runtime, error) {
	home, err := filepath.Abs(sparkHome)
	if err != nil {
		return nil, err
	}
	r := &Runtime{cp, home}
	if _, err := os.Stat(r.SparkSubmit()); err != nil {
		return nil, fmt.Errorf("SPARK_HOME does not hold Spark: %w", err)
	}
	return r, nil
}

// SparkSubmit is the path of spark-submit.
func (r *Runtime) SparkSubmit() string { return filepath.Join(r.SparkHome, "bin", "spark-submit") }

// Env is what every Spark process needs to reach the sandbox. The JVM options favour a quick start.
func (r *Runtime) Env() []string {
	return []string{"SPARK_HOME=" + r.SparkHome, "SPARK_LOCAL_IP=" + loopback, "KUBECONFIG=" + r.ControlPlane.Kubeconfig,
		"JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
}

// Start runs a pod that real Spark built. Its output goes to a log that is named NAMESPACE.POD.
func (r *Runtime) Start(ctx context.Context, pod *corev1.Pod) (*sandbox.Process, error) {
	for _, container := range pod.Spec.Containers {
		env := environment(pod, container)
		isDriver := len(container.Args) > 1 && container.Args[0] == "driver"
		if !isDriver && env["SPARK_DRIVER_URL"] == "" {
			continue
		}
		root := filepath.Join(r.ControlPlane.Dir, "pods", string(pod.UID))
		paths, err := r.mount(ctx, pod, container, root)
		if err != nil {
			return nil, err
		}
		env["SPARK_LOCAL_DIRS"], env["SPARK_CONF_DIR"] = filepath.Join(root, "scratch"), paths.Replace(env["SPARK_CONF_DIR"])
		argv := r.executorCommand(env)
		if isDriver {
			argv = r.driverCommand(container.Args[1:], paths)
		}
		var pairs []string
		for name, value := range env {
			pairs = append(pairs, name+"="+value)
		}
		return r.ControlPlane.Spawn(pod.Namespace+"."+pod.Name, append(pairs, r.Env()...), argv...)
	}
	return nil, nil
}

func environment(pod *corev1.Pod, container corev1.Container) map[string]string {
	fields := map[string]string{"status.podIP": loopback, "metadata.name": pod.Name, "metadata.namespace": pod.Namespace}
	env := map[string]string{}
	for _, variable := range container.Env {
		env[variable.Name] = variable.Value
		if variable.ValueFrom != nil && variable.ValueFrom.FieldRef != nil {
			env[variable.Name] = fields[variable.ValueFrom.FieldRef.FieldPath]
		}
	}
	return env
}

// mount writes each ConfigMap volume to a folder under root, and returns what turns the container's paths into local ones.
func (r *Runtime) mount(ctx context.Context, pod *corev1.Pod, container corev1.Container, root string) (*strings.Replacer, error) {
	var pairs []string
	files := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		i := slices.IndexFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name })
		if volume.ConfigMap == nil || i < 0 {
			continue
		}
		configMap, err := world.AwaitConfigMap(ctx, r.ControlPlane.Client, pod, volume.ConfigMap.Name)
		if err != nil {
			return nil, err
		}
		dir := filepath.Join(root, volume.Name)
		pairs = append(pairs, container.VolumeMounts[i].MountPath, dir)
		items := volume.ConfigMap.Items
		if len(items) == 0 {
			for key := range configMap.Data {
				items = append(items, corev1.KeyToPath{Key: key, Path: key})
			}
		}
		for _, item := range items {
			files[filepath.Join(dir, item.Path)] = configMap.Data[item.Key]
		}
	}
	paths := strings.NewReplacer(append(pairs, r.SparkHome, r.SparkHome, imageHome, r.SparkHome)...)
	for path, text := range files {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return nil, err
		}
		if err := os.WriteFile(path, []byte(paths.Replace(text)), 0o600); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func (r *Runtime) driverCommand(args []string, paths *strings.Replacer) []string {
	argv := []string{r.SparkSubmit(), "--deploy-mode", "client"}
	for _, setting := range []string{
		"spark.driver.host=" + loopback, "spark.driver.bindAddress=" + loopback, "spark.ui.enabled=false",
		"spark.driver.port=0", "spark.driver.blockManager.port=0", // drivers share this machine's ports
		"spark.kubernetes.driver.master=" + r.ControlPlane.RESTConfig.Host, // or it dials the in-cluster name
	} {
		argv = append(argv, "--conf", setting)
	}
	for _, arg := range args {
		argv = append(argv, paths.Replace(arg))
	}
	return argv
}

func (r *Runtime) executorCommand(env map[string]string) []string {
	argv := []string{"java"}
	if home := os.Getenv("JAVA_HOME"); home != "" {
		argv[0] = filepath.Join(home, "bin", "java")
	}
	options := map[int]string{}
	for name, value := range env {
		if suffix, ok := strings.CutPrefix(name, "SPARK_JAVA_OPT_"); ok {
			if n, err := strconv.Atoi(suffix); err == nil {
				options[n] = value
			}
		}
	}
	for _, n := range slices.Sorted(maps.Keys(options)) {
		argv = append(argv, options[n])
	}
	return append(argv, "-Xmx"+env["SPARK_EXECUTOR_MEMORY"], "-cp", filepath.Join(r.SparkHome, "jars", "*"),
		"org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend",
		"--driver-url", env["SPARK_DRIVER_URL"], "--app-id", env["SPARK_APPLICATION_ID"], "--executor-id", env["SPARK_EXECUTOR_ID"],
		"--cores", env["SPARK_EXECUTOR_CORES"], "--resourceProfileId", env["SPARK_RESOURCE_PROFILE_ID"],
		"--hostname", loopback, "--podName", env["SPARK_EXECUTOR_POD_NAME"])
}
