package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"muster.dev/muster/pkg/status"
)

// display holds kubectl's flags for output.
type display struct {
	format           string
	watch, noHeaders bool
}

// addFlags offers JSON and YAML, and for a table its wide form too.
func (d *display) addFlags(cmd *cobra.Command, table bool) {
	formats := []string{"json", "yaml"}
	if table {
		formats = append(formats, "wide")
		cmd.Flags().BoolVar(&d.noHeaders, "no-headers", false, "Leave out the table's header")
	}
	cmd.Flags().BoolVarP(&d.watch, "watch", "w", false, "Keep running, and print whatever changes")
	d.addFormatFlag(cmd, formats...)
}

func (d *display) addFormatFlag(cmd *cobra.Command, formats ...string) {
	cmd.Flags().StringVarP(&d.format, "output", "o", "", "Output format: "+strings.Join(formats, ", "))
	completeFlag(cmd, "output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if d.format = strings.ToLower(d.format); d.format != "" && !slices.Contains(formats, d.format) {
			return fmt.Errorf("output format %q is not one of %s", d.format, strings.Join(formats, ", "))
		}
		return nil
	}
}

func (d *display) structured() bool { return d.format == "json" || d.format == "yaml" }

// encode writes one JSON or YAML document.
func (d *display) encode(out io.Writer, value any) error {
	text, err := json.MarshalIndent(value, "", "    ")
	if err != nil {
		return err
	}
	document := escapeSteering(string(text), "\n") + "\n"
	if d.format == "yaml" {
		if document, err = toYAML(document); err != nil {
			return err
		}
		if d.watch {
			document = "---\n" + document
		}
	}
	_, err = io.WriteString(out, document)
	return err
}

// toYAML lays JSON out in blocks. Strings keep their double quotes, the one YAML style in which \uXXXX is an escape.
func toYAML(document string) (string, error) {
	var root yaml.Node
	if err := yaml.Unmarshal([]byte(document), &root); err != nil {
		return "", err
	}
	unfold(&root)
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&root), encoder.Close())
	return escapeSteering(out.String(), "\n"), err
}

func unfold(node *yaml.Node) {
	node.Style &^= yaml.FlowStyle
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; isKey && isPlainWord(child.Value) {
			child.Style = 0
		}
		unfold(child)
	}
}

// column is one column of a table. An empty cell is shown as a dash.
type column[T any] struct {
	title string
	wide  bool
	cell  func(*T) string
}

// listing prints a list once or, under --watch, each item whenever it has changed.
type listing[T any] struct {
	*display
	columns []column[T]
	key     func(*T) string
	seen    map[string]*T
	// widths only grow, so that a watch's rows line up with those before them.
	widths []int
}

func (l *listing[T]) print(out io.Writer, items []T) error {
	if l.watch {
		items = l.changed(items)
	}
	switch {
	case !l.structured():
		return l.table(out, items)
	case !l.watch:
		return l.encode(out, status.PageOf(items, 0, len(items)))
	}
	for _, item := range items {
		if err := l.encode(out, item); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing[T]) changed(items []T) (changed []T) {
	seen := make(map[string]*T, len(items))
	for i := range items {
		item := &items[i]
		if seen[l.key(item)] = item; !reflect.DeepEqual(item, l.seen[l.key(item)]) {
			changed = append(changed, *item)
		}
	}
	l.seen = seen
	return changed
}

func (l *listing[T]) table(out io.Writer, items []T) error {
	if len(items) == 0 {
		return nil
	}
	columns := slices.DeleteFunc(slices.Clone(l.columns), func(c column[T]) bool { return c.wide && l.format != "wide" })
	headed := l.widths == nil && !l.noHeaders
	if l.widths == nil {
		l.widths = make([]int, len(columns))
	}
	var rows [][]string
	add := func(text func(column[T]) string) {
		row := make([]string, len(columns))
		for i, c := range columns {
			row[i] = oneLine(cmp.Or(text(c), "-"))
			l.widths[i] = max(l.widths[i], utf8.RuneCountInString(row[i]))
		}
		rows = append(rows, row)
	}
	if headed {
		add(func(c column[T]) string { return c.title })
	}
	for i := range items {
		add(func(c column[T]) string { return c.cell(&items[i]) })
	}
	w := bufio.NewWriter(out) // Flush reports the first error
	for _, row := range rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			_, _ = fmt.Fprintf(w, "%-*s", l.widths[i]+3, cell)
		}
		_, _ = fmt.Fprintln(w, row[last])
	}
	return w.Flush()
}
