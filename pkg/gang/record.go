package gang

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"muster.dev/muster/pkg/resources"
)

// RecordVersion is the format of the records that this release writes.
const RecordVersion = 1

const maxRecordBytes = 32 << 10

// Record is what a bound pod carries of its application's admission, so that a later leader can rebuild the books.
// The pod's author can edit it: what it claims is checked again before it counts.
type Record struct {
	Version  int           `json:"v"`
	Queue    string        `json:"queue"`
	Admitted time.Time     `json:"admitted"`
	Groups   []RecordGroup `json:"groups,omitempty"`
}

// RecordGroup is one group of the gang, as it was admitted.
type RecordGroup struct {
	Name     string           `json:"name"`
	Count    int              `json:"count"`
	Min      int              `json:"min"`
	Requests resources.Amount `json:"requests"`
}

// ParseRecord reads the value of AnnotationRecord.
func ParseRecord(text string) (*Record, error) {
	if len(text) > maxRecordBytes {
		return nil, fmt.Errorf("admission record is longer than %d bytes", maxRecordBytes)
	}
	r := &Record{}
	if err := json.Unmarshal([]byte(text), r); err != nil {
		return nil, fmt.Errorf("admission record: %w", err)
	}
	if r.Version != RecordVersion {
		return nil, fmt.Errorf("admission record has version %d, and this release reads %d", r.Version, RecordVersion)
	}
	members := 0
	for _, g := range r.Groups {
		if g.Min < 0 || g.Count < g.Min || g.Count > MaxMembers {
			return nil, errors.New("admission record has a count out of range")
		}
		members += g.Count
	}
	if len(r.Groups) > MaxGroups || members > MaxMembers {
		return nil, errors.New("admission record describes a gang that is too large")
	}
	return r, nil
}

// String is the value of AnnotationRecord.
func (r *Record) String() string {
	text, _ := json.Marshal(r) // plain data
	return string(text)
}
