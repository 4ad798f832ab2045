package queues

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheReference(t *testing.T) {
	page, err := os.ReadFile("../../docs/queues.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	if len(examples) == 0 {
		t.Fatal("the page has no examples")
	}
	for _, example := range examples {
		if c, findings := Parse(example[1]); c == nil || len(findings.Warnings()) > 0 {
			t.Errorf("%s\nhas errors %q and warnings %q", example[1], findings.Errors(), findings.Warnings())
		}
	}
	for _, names := range [][]string{propertyNames, partitionKeys, queueKeys} {
		for _, name := range names {
			if !strings.Contains(string(page), "`"+name) {
				t.Errorf("the page does not describe %s", name)
			}
		}
	}
}
