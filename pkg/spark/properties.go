package spark

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/magiconair/properties"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"muster.dev/muster/pkg/gang"
)

// The settings that a forecast reads. No other is kept, since the file holds secrets.
const (
	keyInstances         = "spark.executor.instances"
	keyCores             = "spark.executor.cores"
	keyHeap              = "spark.executor.memory"
	keyOverhead          = "spark.executor.memoryOverhead"
	keyOverheadFactor    = "spark.executor.memoryOverheadFactor"
	keyMinOverhead       = "spark.executor.minMemoryOverhead"
	keyPythonMemory      = "spark.executor.pyspark.memory"
	keyMaxFailures       = "spark.executor.maxNumFailures"
	keyOffHeap           = "spark.memory.offHeap.enabled"
	keyOffHeapSize       = "spark.memory.offHeap.size"
	keyDynamic           = "spark.dynamicAllocation.enabled"
	keyDynamicMin        = "spark.dynamicAllocation.minExecutors"
	keyDynamicInitial    = "spark.dynamicAllocation.initialExecutors"
	keyDynamicMax        = "spark.dynamicAllocation.maxExecutors"
	keyPartitions        = "spark.sql.shuffle.partitions"
	keyBlockManagerPort  = "spark.blockManager.port"
	keyDriverMaster      = "spark.kubernetes.driver.master"
	keySharedFactor      = "spark.kubernetes.memoryOverheadFactor"
	keyLanguage          = "spark.kubernetes.resource.type"
	keyRequestCores      = "spark.kubernetes.executor.request.cores"
	keyLimitCores        = "spark.kubernetes.executor.limit.cores"
	keyContainerName     = "spark.kubernetes.executor.podTemplateContainerName"
	keyScheduler         = "spark.kubernetes.scheduler.name"
	keyDriverScheduler   = "spark.kubernetes.driver.scheduler.name"
	keyExecutorScheduler = "spark.kubernetes.executor.scheduler.name"
	keyServiceAccount    = "spark.kubernetes.authenticate.executor.serviceAccountName"
	keyAllocator         = "spark.kubernetes.allocation.pods.allocator"
	keyMaxPending        = "spark.kubernetes.allocation.maxPendingPods"
	keyMaxPendingEach    = "spark.kubernetes.allocation.maxPendingPodsPerRp"
	keyMaxEver           = "spark.kubernetes.allocation.maximum"
	keyMaster            = "spark.master"
	keyGroup             = "spark.kubernetes.executor.annotation." + gang.AnnotationGroup
	keyYuniKornGroup     = "spark.kubernetes.executor.annotation." + yunikornGroup

	prefixResource         = "spark.executor.resource."
	prefixLabel            = "spark.kubernetes.executor.label."
	prefixSelector         = "spark.kubernetes.node.selector."
	prefixExecutorSelector = "spark.kubernetes.executor.node.selector."
	prefixClaim            = "spark.kubernetes.executor.volumes.persistentVolumeClaim."
	prefixEmptyDir         = "spark.kubernetes.executor.volumes.emptyDir."
)

var (
	keptKeys = sets.New(keyInstances, keyCores, keyHeap, keyOverhead, keyOverheadFactor, keyMinOverhead, keyPythonMemory,
		keyMaxFailures, keyOffHeap, keyOffHeapSize, keyDynamic, keyDynamicMin, keyDynamicInitial, keyDynamicMax, keyPartitions,
		keyBlockManagerPort, keyDriverMaster, keySharedFactor, keyLanguage, keyRequestCores, keyLimitCores, keyContainerName,
		keyScheduler, keyDriverScheduler, keyExecutorScheduler, keyServiceAccount, keyAllocator, keyMaxPending,
		keyMaxPendingEach, keyMaxEver, keyMaster, keyGroup, keyYuniKornGroup)
	keptPrefixes = []string{prefixResource, prefixLabel, prefixSelector, prefixExecutorSelector, prefixClaim, prefixEmptyDir}
)

// Properties are the settings of spark.properties that a forecast reads.
type Properties struct{ values map[string]string }

// String keeps the values out of logs.
func (Properties) String() string { return propertiesKey }

// ReadProperties reads a driver's ConfigMap.
func ReadProperties(configMap *corev1.ConfigMap) (*Properties, error) {
	text, ok := configMap.Data[propertiesKey]
	if !ok {
		return nil, fmt.Errorf("ConfigMap %s has no key %s, which volume %s should hold", configMap.Name, propertiesKey, propertiesVolume)
	}
	return parseProperties(text)
}

func parseProperties(text string) (*Properties, error) {
	if len(text) > MaxPropertiesBytes {
		return nil, fmt.Errorf("%s is %d KiB and the limit is %d KiB: move large values into files",
			propertiesKey, len(text)>>10, MaxPropertiesBytes>>10)
	}
	// The library sees only the lines that are wanted. That is quicker, keeps secrets out of its errors,
	// and spares it lines with no key, on which it leaks its lexer.
	var wanted []byte
	count := 0
	for line := range logicalLines(strings.TrimPrefix(text, "\ufeff")) {
		if !isKept(line) {
			continue
		}
		if count++; count > maxSettings {
			return nil, fmt.Errorf("%s has more than %d executor labels, selectors, volumes and resources", propertiesKey, maxSettings)
		}
		wanted = append(append(wanted, line...), '\n')
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes(wanted)
	if err != nil {
		return nil, errors.New(propertiesKey + ` has a \u that is not followed by four hexadecimal digits`)
	}
	values := parsed.Map()
	for key, value := range values {
		values[key] = strings.TrimSpace(value)
	}
	return &Properties{values}, nil
}

func isKept(line string) bool {
	if end := strings.IndexAny(line, "=: \t\f"); end >= 0 {
		line = line[:end]
	}
	return keptKeys.Has(line) || slices.ContainsFunc(keptPrefixes, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
}

// logicalLines yields the lines of a properties file, less comments, with continued lines joined.
func logicalLines(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		var head []byte
		for line := range strings.SplitSeq(strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n"), "\n") {
			line = strings.TrimLeft(line, " \t\f")
			if len(head) == 0 && (line == "" || line[0] == '#' || line[0] == '!') {
				continue
			}
			if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
				head = append(head, line[:len(line)-1]...)
				continue
			}
			if !yield(string(head) + line) {
				return
			}
			head = head[:0]
		}
		yield(string(head))
	}
}

// conf reads typed settings, and keeps the first error.
type conf struct {
	values map[string]string
	// version is Spark's, as 100 x major + minor.
	version int
	err     error
}

func newConf(p *Properties, driver *corev1.Pod) *conf {
	c := &conf{version: math.MaxInt}
	if p != nil {
		c.values = p.values
	}
	var major, minor int
	if _, err := fmt.Sscanf(driver.Labels[labelVersion], "%d.%d", &major, &minor); err == nil {
		c.version = 100*major + minor
	}
	return c
}

func (c *conf) has(key string) bool { return c.values[key] != "" }

// bad names the key and never the value.
func (c *conf) bad(key, want string) {
	if c.err != nil {
		return
	}
	if strings.Contains(c.values[key], "${") {
		want += "; Muster does not expand ${...}, so write the value out"
	}
	if !keptKeys.Has(key) {
		key = fmt.Sprintf("%.200q", key)
	}
	c.err = fmt.Errorf("the setting %s must be %s", key, want)
}

func (c *conf) integer(key string, fallback int) int {
	if !c.has(key) {
		return fallback
	}
	n, err := strconv.ParseInt(c.values[key], 10, 32)
	if err != nil || n < 0 {
		c.bad(key, fmt.Sprintf("a whole number from 0 to %d", math.MaxInt32))
		return fallback
	}
	return int(n)
}

func (c *conf) boolean(key string) bool {
	value := strings.ToLower(c.values[key])
	if value != "" && value != "true" && value != "false" {
		c.bad(key, "true or false")
	}
	return value == "true"
}

func (c *conf) factor(key string, fallback float64) float64 {
	if !c.has(key) {
		return fallback
	}
	f, err := strconv.ParseFloat(c.values[key], 64)
	if err != nil || math.IsNaN(f) || f < 0 || f > 1000 {
		c.bad(key, "a number from 0 to 1000, such as 0.2")
		return fallback
	}
	return f
}

// mebibytes reads a JVM size. A bare number counts in units of bare bytes.
func (c *conf) mebibytes(key string, bare, fallback int64) int64 {
	if !c.has(key) {
		return fallback
	}
	bytes, ok := parseSize(c.values[key], bare)
	if !ok {
		c.bad(key, fmt.Sprintf("a whole size such as 512m or 4g, of %dt at most", gang.MaxRequest>>40))
		return fallback
	}
	return bytes >> 20
}

func parseSize(text string, unit int64) (bytes int64, ok bool) {
	suffix := strings.TrimLeft(text, "0123456789")
	n, err := strconv.ParseInt(text[:len(text)-len(suffix)], 10, 64)
	if suffix = strings.ToLower(suffix); suffix != "" {
		power := strings.IndexByte("bkmgtp", suffix[0])
		if power < 0 || len(suffix) > 1 && (power == 0 || !slices.Contains([]string{"b", "i", "ib"}, suffix[1:])) {
			return 0, false
		}
		unit = 1 << (10 * power)
	}
	if err != nil || n > gang.MaxRequest/unit {
		return 0, false
	}
	return n * unit, true
}

func (c *conf) quantity(key string) (resource.Quantity, bool) {
	if !c.has(key) {
		return resource.Quantity{}, false
	}
	q, ok := parseQuantity(c.values[key])
	if !ok {
		c.bad(key, "a Kubernetes quantity such as 500m, 2 or 20Gi")
	}
	return q, ok
}

// between yields each key of the form prefix + name + suffix with that name, in order.
func (c *conf) between(prefix, suffix string) iter.Seq2[string, string] {
	return func(yield func(key, name string) bool) {
		names := map[string]string{}
		for key := range c.values {
			if rest, ok := strings.CutPrefix(key, prefix); ok && strings.HasSuffix(rest, suffix) {
				names[key] = strings.TrimSuffix(rest, suffix)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(names)) {
			if !yield(key, names[key]) {
				return
			}
		}
	}
}
