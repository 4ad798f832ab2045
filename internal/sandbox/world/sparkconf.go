package world

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/magiconair/properties"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Spark's own names.
const (
	sparkVersion = "4.1.2"

	roleDriver, roleExecutor = "driver", "executor"
	labelID, labelRole       = "spark-app-selector", "spark-role"
	labelName                = "spark-app-name"

	k8s          = "spark.kubernetes."
	dynamic      = "spark.dynamicAllocation."
	claimVolumes = k8s + "executor.volumes.persistentVolumeClaim."

	confVolume, confKey         = "spark-conf-volume-driver", "spark.properties"
	templateVolume, templateKey = "pod-template-volume", "podspec-configmap-key"
)

// conf is a spark.properties file. It is read here and not by pkg/spark, so that the forecast is checked
// against a second reading of Spark's rules and not against itself.
type conf map[string]string

func parseConf(text string) (conf, error) {
	parsed, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("%s is not a Java properties file", confKey) // the parser's error may quote a secret
	}
	return parsed.Map(), nil
}

func (c conf) String() string {
	file := properties.NewProperties()
	file.DisableExpansion, file.WriteSeparator = true, "="
	for _, key := range slices.Sorted(maps.Keys(c)) {
		file.MustSet(key, c[key]) // only expansion can fail
	}
	var text strings.Builder
	_, _ = file.Write(&text, properties.UTF8) // a Builder takes everything
	return text.String()
}

func (c conf) add(prefix string, values map[string]string) {
	for key, value := range values {
		c[prefix+key] = value
	}
}

// over returns base with the settings under each prefix laid over it.
func (c conf) over(base map[string]string, prefixes ...string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, base)
	for _, prefix := range prefixes {
		for key, value := range c {
			if name, ok := strings.CutPrefix(key, prefix); ok {
				merged[name] = strings.ReplaceAll(value, "{{APP_ID}}", c["spark.app.id"])
			}
		}
	}
	return merged
}

func (c conf) enabled(key string) bool { return strings.EqualFold(strings.TrimSpace(c[key]), "true") }

// reading reads numbers from a conf and remembers the first key that was no good.
type reading struct {
	conf
	err error
}

func (r *reading) refuse(key string, err error) {
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("%s has a value that Spark refuses", key)
	}
}

func (r *reading) count(key string, fallback int) int {
	n, err := strconv.ParseUint(cmp.Or(strings.TrimSpace(r.conf[key]), strconv.Itoa(fallback)), 10, 31)
	r.refuse(key, err)
	return int(n)
}

var sizeSyntax = regexp.MustCompile(`^(\d+)(b|[kmgtp]b?)?$`)

// mebibytes reads a size. The unit is that of a bare number.
func (r *reading) mebibytes(key, unit string, fallback int) int {
	text := strings.ToLower(strings.TrimSpace(r.conf[key]))
	if text == "" {
		return fallback
	}
	parts := sizeSyntax.FindStringSubmatch(text)
	if parts == nil {
		r.refuse(key, strconv.ErrSyntax)
		return 0
	}
	n, err := strconv.ParseFloat(parts[1], 64)
	r.refuse(key, err)
	return int(math.Ldexp(n, 10*strings.IndexByte("bkmgtp", cmp.Or(parts[2], unit)[0])-20))
}

func (r *reading) quantity(key, fallback string) resource.Quantity {
	quantity, err := resource.ParseQuantity(cmp.Or(r.conf[key], fallback))
	r.refuse(key, err)
	return quantity
}

// size sets the requests and limits of Spark's container.
func (r *reading) size(role string, container *corev1.Container) {
	own := "spark." + role + "."
	factor, err := strconv.ParseFloat(cmp.Or(r.conf[own+"memoryOverheadFactor"], r.conf[k8s+"memoryOverheadFactor"], "0.1"), 64)
	r.refuse(own+"memoryOverheadFactor", err)
	memory := r.mebibytes(own+"memory", "m", 1024)
	memory += r.mebibytes(own+"memoryOverhead", "m", max(int(factor*float64(memory)), r.mebibytes(own+"minMemoryOverhead", "m", 384)))
	if role == roleExecutor && r.enabled("spark.memory.offHeap.enabled") {
		memory += r.mebibytes("spark.memory.offHeap.size", "b", 0)
	}
	if role == roleExecutor && r.conf[k8s+"resource.type"] == "python" {
		memory += r.mebibytes(own+"pyspark.memory", "m", 0)
	}
	requests, limits := corev1.ResourceList{}, corev1.ResourceList{}
	maps.Copy(requests, container.Resources.Requests)
	maps.Copy(limits, container.Resources.Limits)
	requests[corev1.ResourceCPU] = r.quantity(k8s+role+".request.cores", strconv.Itoa(r.count(own+"cores", 1)))
	requests[corev1.ResourceMemory] = *resource.NewQuantity(int64(memory)<<20, resource.BinarySI)
	limits[corev1.ResourceMemory] = requests[corev1.ResourceMemory]
	if key := k8s + role + ".limit.cores"; r.conf[key] != "" {
		limits[corev1.ResourceCPU] = r.quantity(key, "")
	}
	for key, vendor := range r.over(nil, own+"resource.") {
		if device, ok := strings.CutSuffix(key, ".vendor"); ok {
			name := corev1.ResourceName(vendor + "/" + device)
			limits[name] = r.quantity(own+"resource."+device+".amount", "")
			requests[name] = limits[name]
		}
	}
	container.Resources.Requests, container.Resources.Limits = requests, limits
}

// Resources builds a list from pairs of a name and a quantity, and panics on a bad one.
func Resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for pair := range slices.Chunk(pairs, 2) {
		list[corev1.ResourceName(pair[0])] = resource.MustParse(pair[1])
	}
	return list
}
