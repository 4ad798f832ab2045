package queues

import (
	"fmt"
	"regexp"
	"strconv"
)

// Severity is how much a finding matters.
type Severity string

// The severities.
const (
	SeverityError   Severity = "error"   // the file is refused
	SeverityWarning Severity = "warning" // legal, but surely not meant
	SeverityNote    Severity = "note"    // YuniKorn behaves differently, or the setting is not acted on
)

// Finding is one remark on a queue file. Its message says what is wrong and how to mend it.
type Finding struct {
	Severity Severity
	// Line counts from 1. A remark on the whole file is on its first line.
	Line    int
	Message string
	// Unused marks the note on a setting that is read but not acted on.
	Unused bool
}

// String is "line N: message".
func (f Finding) String() string { return fmt.Sprintf("line %d: %s", f.Line, f.Message) }

// Findings are in the order of their lines.
type Findings []Finding

// Errors lists what refuses the file.
func (fs Findings) Errors() []string {
	return fs.where(func(f Finding) bool { return f.Severity == SeverityError })
}

// Warnings lists what is in the file but will not do what its author expects: warnings, and settings not acted on.
func (fs Findings) Warnings() []string {
	return fs.where(func(f Finding) bool { return f.Severity == SeverityWarning || f.Unused })
}

func (fs Findings) where(keep func(Finding) bool) (lines []string) {
	for _, f := range fs {
		if keep(f) {
			lines = append(lines, f.String())
		}
	}
	return lines
}

// report collects findings. An alias repeats its anchor's faults, so each is kept once.
type report struct {
	findings Findings
	seen     map[Finding]bool
	refused  bool
}

func (r *report) add(severity Severity, line int, format string, args ...any) {
	r.keep(Finding{Severity: severity, Line: line, Message: fmt.Sprintf(format, args...)})
}

func (r *report) fail(line int, format string, args ...any) {
	r.add(SeverityError, line, format, args...)
}

func (r *report) warn(line int, format string, args ...any) {
	r.add(SeverityWarning, line, format, args...)
}

func (r *report) note(line int, format string, args ...any) {
	r.add(SeverityNote, line, format, args...)
}

func (r *report) unused(line int, setting, why string) {
	r.keep(Finding{Severity: SeverityNote, Line: line, Message: setting + " is read but not acted on: " + why, Unused: true})
}

func (r *report) keep(f Finding) {
	key := f
	if f.Severity == SeverityNote {
		key.Line = 0 // a note is about a setting, however many queues have it
	}
	if !r.seen[key] {
		r.seen[key] = true
		r.findings = append(r.findings, f)
		r.refused = r.refused || f.Severity == SeverityError
	}
}

var plainWord = regexp.MustCompile(`^\S+$`)

// quoted makes someone else's text short and safe to print.
func quoted(text string) string {
	const most = 120
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}

// shown is quoted, without the quotes where the text is a plain word.
func shown(text string) string {
	if q := quoted(text); !plainWord.MatchString(text) || len(q) != len(text)+2 {
		return q
	}
	return text
}

// linesAbove points at an earlier line by distance, which stays true when the file sits inside a manifest.
func linesAbove(distance int) string {
	switch {
	case distance <= 0:
		return "beside it"
	case distance == 1:
		return "on the line above"
	}
	return fmt.Sprintf("%d lines above", distance)
}
