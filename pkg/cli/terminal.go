package cli

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"

	"muster.dev/muster/pkg/resources"
)

// steers reports whether a terminal would act on a character rather than show it.
func steers(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// escapeSteering writes each such character, but for those in keep, as \uXXXX. Inside a JSON string that means the same.
func escapeSteering(text, keep string) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	unsafe := func(r rune) bool { return steers(r) && !strings.ContainsRune(keep, r) }
	if !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if unsafe(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// oneLine makes anybody's text safe to print within a line.
func oneLine(text string) string { return escapeSteering(text, "") }

// escapingWriter guards error messages, which may quote a server or a file.
type escapingWriter struct{ io.Writer }

func (w escapingWriter) Write(text []byte) (int, error) {
	_, err := io.WriteString(w.Writer, escapeSteering(string(text), "\n\t"))
	return len(text), err
}

// briefLimits fits room into a table's cell: "12 cpu, 48Gi, 2 nvidia.com/gpu".
func briefLimits(limits resources.Limits) string {
	parts := make([]string, len(limits))
	for i, e := range limits {
		parts[i] = resources.Number(e.Name, e.Value)
		if e.Name == resources.Memory {
			parts[i] = roundBytes(e.Value)
		} else {
			parts[i] += " " + string(e.Name)
		}
	}
	return strings.Join(parts, ", ")
}

// briefAmount leaves out the count of pods, which every amount has.
func briefAmount(amount resources.Amount) string {
	var limits resources.Limits
	for name, value := range amount.All() {
		if name != resources.Pods {
			limits = append(limits, resources.Entry{Name: name, Value: value})
		}
	}
	return briefLimits(limits)
}

func roundBytes(bytes int64) string {
	value, units := float64(bytes), []string{"B", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"}
	for ; value >= 1024; units = units[1:] {
		value /= 1024
	}
	return strconv.FormatFloat(math.Round(value*10)/10, 'f', -1, 64) + units[0]
}

// elapsed is the time between two moments, in kubectl's style. A zero end is now.
func elapsed(from, to time.Time) string {
	if to.IsZero() {
		to = time.Now()
	}
	return duration.HumanDuration(max(to.Sub(from), 0))
}
