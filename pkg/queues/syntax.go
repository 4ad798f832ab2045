package queues

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxExpansion bounds a document with its aliases written out, in bytes. Each node counts for nodeWeight more.
const (
	maxExpansion = 16 * MaxFileSize
	nodeWeight   = 8
)

var (
	yamlPrefix   = regexp.MustCompile(`^yaml: (line \d+: )?`)
	tabIndent    = regexp.MustCompile(`^[ -]*\t`)
	slashComment = regexp.MustCompile(`(?m)^\s*//`)
	bareStar     = regexp.MustCompile(`(^|[\s\[,])\*($|[\s\],])`)
	// plainSlashes undoes the one escape that JSON has and the YAML parser lacks.
	plainSlashes = strings.NewReplacer(`\\`, `\\`, `\/`, `/`)
)

// Documents reads a YAML stream up to its first fault. It returns the top node of each document, and that fault.
func Documents(text []byte) ([]*yaml.Node, *Finding) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, &Finding{Severity: SeverityError, Line: 1, Message: "the file is not text: save it as UTF-8"}
	}
	if json.Valid(text) {
		text = []byte(plainSlashes.Replace(string(text)))
	}
	documents, err := decodeStream(text)
	sizes := map[*yaml.Node]int{}
	total := 0
	for i, document := range documents {
		if total += expandedSize(document, sizes); total > maxExpansion+nodeWeight*len(text) {
			return documents[:i], &Finding{Severity: SeverityError, Line: document.Line,
				Message: "the aliases expand to more than 16 MiB, or one contains itself: repeat less"}
		}
	}
	if err != nil {
		return documents, syntaxFault(text, err)
	}
	return documents, nil
}

func decodeStream(text []byte) (documents []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return documents, err
		}
		documents = append(documents, document.Content...)
	}
}

// expandedSize measures a node without expanding it. sizes remembers anchors.
func expandedSize(n *yaml.Node, sizes map[*yaml.Node]int) int {
	const endless = 1 << 30
	n = unalias(n)
	if n.Anchor != "" {
		if size, known := sizes[n]; known {
			return size
		}
		sizes[n] = endless // what an alias inside its own anchor finds
	}
	size := nodeWeight + len(n.Value)
	for _, child := range n.Content {
		size = min(size+expandedSize(child, sizes), endless)
	}
	if n.Anchor != "" {
		sizes[n] = size
	}
	return size
}

func unalias(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// syntaxFault finds the line at fault. The parser names the start of the enclosing block, or no line at all, so this
// looks for the shortest beginning of the text that fails in the same way.
func syntaxFault(text []byte, err error) *Finding {
	starts := []int{0}
	for line := range bytes.Lines(text) {
		starts = append(starts, starts[len(starts)-1]+len(line))
	}
	index := sort.Search(len(starts)-2, func(i int) bool {
		_, e := decodeStream(text[:starts[i+1]])
		return e != nil && (e.Error() == err.Error() || badBytes(e) && badBytes(err))
	})
	// A line that reads as plain text fails only with the next one.
	line, upTo := text[starts[index]:starts[index+1]], text[starts[max(index-1, 0)]:starts[index+1]]
	problem, fix := yamlPrefix.ReplaceAllString(err.Error(), ""), "check the indentation, quotes and brackets here"
	switch {
	case badBytes(err):
		fix = "save the file as plain UTF-8 text"
	case bytes.HasPrefix(line, []byte("```")):
		problem, fix = "this is a Markdown code fence", "remove it"
	case bytes.Contains(upTo, []byte("\u00a0")):
		problem, fix = "this line or the one above has a no-break space", "type a plain space instead"
	case slashComment.Match(upTo):
		problem, fix = "this line or the one above has a // comment", "start comments with #"
	case bareStar.Match(line) && strings.Contains(problem, "alphabetic"):
		problem, fix = "a bare * starts an alias", `write "*" in quotes`
	case strings.Contains(problem, "unknown anchor"):
		fix = "define the anchor first, or put the value in quotes"
	case tabIndent.Match(line) && !strings.Contains(problem, "','"):
		problem, fix = "the line is indented with a tab", "indent with spaces"
	}
	return &Finding{Severity: SeverityError, Line: index + 1, Message: "not valid YAML: " + problem + ": " + fix}
}

func badBytes(err error) bool {
	return strings.Contains(err.Error(), "UTF-8") || strings.Contains(err.Error(), "control characters")
}
