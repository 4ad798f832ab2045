package queuefile

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/status"
)

// The reasons of the events on the ConfigMap.
const (
	ReasonApplied = "QueuesApplied"
	ReasonRefused = "QueuesRefused"
)

// maxListed bounds the errors and the warnings in the status.
const maxListed = 100

// edit is what the operator's ConfigMaps hold at one moment.
type edit struct {
	configMap corev1.ObjectReference
	text      string
	// fault says why there is no text to parse.
	fault string
	// absent marks the fault of there being no file at all, which is fine unless there once was one.
	absent bool
}

func (e edit) digest() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s\x00%s", e.configMap.Name, e.configMap.UID, e.fault, e.text)))
}

// look reads the operator's ConfigMaps.
func (s *Source) look(ctx context.Context) (edit, error) {
	own, err := s.read(ctx, s.options.Name)
	if err != nil {
		return edit{}, err
	}
	if own != nil {
		settings := Merge(own)
		if setting, found := settings[Key]; found {
			return s.editOf(setting), nil
		}
		return edit{configMap: s.reference(own.Name, own), fault: Lacks(own), absent: len(settings) == 0}, nil
	}
	gone := edit{configMap: s.reference(s.options.Name, nil), absent: true,
		fault: fmt.Sprintf("ConfigMap %s does not exist: create it again, with an empty %s if each namespace should have an unlimited queue", s.options.Name, Key)}
	if !s.options.YuniKorn {
		return gone, nil
	}
	defaults, err := s.read(ctx, YuniKornDefaults)
	if err != nil {
		return edit{}, err
	}
	configs, err := s.read(ctx, YuniKornConfigs)
	if err != nil {
		return edit{}, err
	}
	settings := Merge(defaults, configs)
	if setting, found := settings[settings.YuniKornKey()]; found {
		return s.editOf(setting), nil
	}
	if cm := cmp.Or(configs, defaults); cm != nil {
		gone.configMap = s.reference(cm.Name, cm)
	}
	gone.fault = fmt.Sprintf("ConfigMap %s does not exist, and neither %s nor %s has the key %.80q: put the queue file back in one of them",
		s.options.Name, YuniKornConfigs, YuniKornDefaults, settings.YuniKornKey())
	return gone, nil
}

func (s *Source) editOf(setting Setting) edit {
	text, err := setting.Text()
	e := edit{configMap: s.reference(setting.ConfigMap.Name, setting.ConfigMap), text: text}
	if err != nil {
		e.fault = err.Error()
	}
	return e
}

func (s *Source) reference(name string, cm *corev1.ConfigMap) corev1.ObjectReference {
	ref := corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: s.options.Namespace, Name: name}
	if cm != nil {
		ref.UID = cm.UID
	}
	return ref
}

// keeper decides which file is in force. It does no I/O.
type keeper struct {
	// good is the last good file, parsed; it is nil when there is none.
	good     *queues.Config
	warnings []string
	// lost says why the saved file could not be restored.
	lost              string
	accepted, refused uint64
}

// verdict is the outcome of an edit. It has a reason if it deserves an event.
type verdict struct {
	Update
	eventType, reason, message string
}

// restore takes up what an earlier leader saved.
func (r *keeper) restore(saved state, name string, unreadable error) {
	r.good, r.warnings, r.lost = nil, nil, ""
	if unreadable != nil {
		r.lost = fmt.Sprintf("the saved state in ConfigMap %s cannot be read: %v: run the release that wrote it, or delete it", name, unreadable)
	} else if saved.origin != "" {
		config, findings := queues.Parse([]byte(saved.text))
		if r.good, r.warnings = config, findings.Warnings(); config == nil {
			r.lost = fmt.Sprintf("the file saved in ConfigMap %s is not valid: %s", name, findings.Errors()[0])
		}
	}
}

// judge applies an edit to the state, whole or not at all.
func (r *keeper) judge(e edit, s state, now time.Time) (state, verdict) {
	var errs []string
	unconfigured := e.absent && r.lost == "" && s.text == ""
	switch {
	case unconfigured:
	case e.fault != "":
		errs = []string{e.fault}
	case r.good != nil && e.text == s.text:
		s.origin = e.configMap.Name
	default:
		config, findings := queues.Parse([]byte(e.text))
		if errs = findings.Errors(); config != nil {
			r.good, r.warnings = config, findings.Warnings()
			s.text, s.origin, s.applied = e.text, e.configMap.Name, stamp(now)
		}
	}

	v := verdict{Update: Update{Config: r.good, ConfigMap: e.configMap}}
	if digest := e.digest(); unconfigured {
		v.Config, s.edit, s.edited = cmp.Or(r.good, queues.Default()), "", time.Time{}
	} else if digest != s.edit {
		s.edit, s.edited = digest, stamp(now)
		r.announce(&v, s, errs)
	}
	warnings := r.warnings
	if r.lost != "" && r.good == nil {
		errs = append(errs, r.lost)
	} else if r.lost != "" {
		warnings = slices.Concat([]string{r.lost}, warnings)
	}
	v.Status = status.QueueFile{Text: s.text, Origin: s.origin, Applied: s.applied, Edited: s.edited,
		Errors: listed(errs), Warnings: listed(warnings), Accepted: r.accepted, Refused: r.refused}
	return s, v
}

func (r *keeper) announce(v *verdict, s state, errs []string) {
	if len(errs) > 0 {
		r.refused++
		outcome := "nothing new is admitted until there is a good file"
		if r.good != nil {
			outcome = "the file applied at " + s.applied.Format(time.RFC3339) + " stays in force"
		}
		v.eventType, v.reason, v.message = corev1.EventTypeWarning, ReasonRefused, "edit refused, and "+outcome+": "+firstFew(errs)
		return
	}
	r.accepted++
	v.eventType, v.reason = corev1.EventTypeNormal, ReasonApplied
	if r.good.Builtin() {
		v.message = "the queue file is empty, so each namespace has an unlimited queue"
		return
	}
	v.message = fmt.Sprintf("queue file applied (configured queues: %d)", len(slices.Collect(r.good.Root.Subtree())))
	if len(r.warnings) > 0 {
		v.message += ", with warnings: " + firstFew(r.warnings)
	}
	if r.lost != "" {
		v.message = r.lost + "; " + v.message
	}
}

func firstFew(lines []string) string {
	const few = 3
	if len(lines) <= few {
		return strings.Join(lines, "; ")
	}
	return fmt.Sprintf("%s; and %d more, which muster validate lists", strings.Join(lines[:few], "; "), len(lines)-few)
}

func listed(lines []string) []string {
	if len(lines) <= maxListed {
		return lines
	}
	return append(slices.Clone(lines[:maxListed]), fmt.Sprintf("and %d more, which muster validate lists", len(lines)-maxListed))
}
