package spark

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Bounds on what a tenant may write, each far above real use.
const (
	MaxPropertiesBytes = 512 << 10
	MaxTemplateBytes   = 128 << 10

	maxSettings    = 1000 // of those that a forecast reads
	maxListLength  = 256  // containers, tolerations, affinity terms and the like
	maxResources   = 64   // kinds, requested by one pod
	maxDepth       = 64
	maxNameLength  = 253
	maxQueueLength = 1024
	maxDuration    = 366 * 24 * time.Hour
	maxQuoted      = 64
)

// quote makes a tenant's text safe for a message.
func quote(text string) string {
	if len(text) > maxQuoted {
		return strconv.Quote(strings.ToValidUTF8(text[:maxQuoted], "")) + "..."
	}
	return strconv.Quote(text)
}

// modestQuantity keeps out signs and long exponents: Kubernetes' arithmetic on 1e-999999999 runs for hours.
var modestQuantity = regexp.MustCompile(`^\+?[0-9.]{1,32}([eE][+-]?[0-9]{1,2}|[a-zA-Z]{0,2})$`)

func parseQuantity(text string) (resource.Quantity, bool) {
	if !modestQuantity.MatchString(text) {
		return resource.Quantity{}, false
	}
	q, err := resource.ParseQuantity(text)
	return q, err == nil
}

// quantityFields are the fields of a pod or a task group that hold quantities.
var quantityFields = []string{"requests", "limits", "overhead", "sizeLimit", "divisor", "minResource", "allocatedResources"}

// vet checks decoded JSON before it is turned into Kubernetes' types. Holder is the quantity field that it lies in.
func vet(value any, field, holder string, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("it is nested more than %d deep", maxDepth)
	}
	switch v := value.(type) {
	case nil:
	case map[string]any:
		if slices.Contains([]string{"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes"}, field) && holder == "" {
			return nil // the keys are the author's own words
		}
		for key, item := range v {
			within := holder
			if i := slices.IndexFunc(quantityFields, func(f string) bool { return strings.EqualFold(f, key) }); i >= 0 {
				within = quantityFields[i]
			}
			if err := vet(item, key, within, depth+1); err != nil {
				return err
			}
		}
	case []any:
		if len(v) > maxListLength && field != "env" && field != "values" && field != "args" {
			return fmt.Errorf("a list has %d entries and the limit is %d", len(v), maxListLength)
		}
		for _, item := range v {
			if err := vet(item, "", holder, depth+1); err != nil {
				return err
			}
		}
	default:
		if holder == "" {
			return nil
		}
		if _, ok := parseQuantity(strings.TrimSpace(fmt.Sprint(v))); !ok {
			return fmt.Errorf("a value of %s is not a quantity such as 500m or 2Gi", holder)
		}
	}
	return nil
}

// decode vets decoded JSON and fills target from it. Its errors quote no value.
func decode(value, target any, unmarshal func([]byte, any) error) error {
	if err := vet(value, "", "", 0); err != nil {
		return err
	}
	text, err := json.Marshal(value)
	if err == nil {
		err = unmarshal(text, target)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("field %s has a value of the wrong type", quote(wrong.Field))
	}
	if err != nil {
		return errors.New("it does not have the expected form")
	}
	return nil
}
