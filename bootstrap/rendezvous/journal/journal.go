// Package journal collects what the events of the state machine change: the
// records to store, the nodes to wake and the lines for the audit log.
package journal

import (
	"encoding/json"
	"fmt"
	"strings"
)

// ClusterRecord is the record of which each part of the state machine owns a few fields.
const ClusterRecord = "cluster"

// Changes are what some events did.
type Changes struct {
	// Records must be stored all or none. A nil value deletes its record.
	Records map[string][]byte
	// Wake holds the keys of the nodes whose desired state may differ, unless WakeAll.
	Wake    []string
	WakeAll bool
	// Status is true when the status may differ.
	Status bool
	Events []Event
}

// Event is a line for the audit log.
type Event struct {
	Kind   string
	Node   string
	Detail string
}

// Journal encodes each record once, in Take.
type Journal struct {
	cluster any
	pending Changes
	dirty   map[string]any
}

// New takes a pointer to what is stored as ClusterRecord.
func New[T any](cluster *T) *Journal { return &Journal{cluster: cluster, dirty: map[string]any{}} }

// Take returns the changes since the last call.
func (j *Journal) Take() (Changes, error) {
	changes := j.pending
	j.pending = Changes{}
	if len(j.dirty) == 0 {
		return changes, nil
	}
	dirty := j.dirty
	j.dirty, changes.Records = map[string]any{}, make(map[string][]byte, len(dirty))
	for name, record := range dirty {
		changes.Records[name] = nil
		if record != nil {
			data, err := json.Marshal(record)
			if err != nil {
				return Changes{}, fmt.Errorf("encoding the record %s: %w", name, err)
			}
			changes.Records[name] = data
		}
	}
	return changes, nil
}

// Put stores a record, or deletes it when it is nil.
func (j *Journal) Put(name string, record any) { j.dirty[name], j.pending.Status = record, true }

// SaveCluster stores ClusterRecord.
func (j *Journal) SaveCluster() { j.Put(ClusterRecord, j.cluster) }

// Wake says that the desired state of the holder of key may differ.
func (j *Journal) Wake(key string) { j.pending.Wake = append(j.pending.Wake, key) }

// WakeAll says that any node's desired state may differ.
func (j *Journal) WakeAll() { j.pending.WakeAll = true }

// StatusChanged is for what the status shows and no record holds.
func (j *Journal) StatusChanged() { j.pending.Status = true }

// Show sets a text that the status shows and no record holds.
func (j *Journal) Show(field *string, text string) {
	if *field != text {
		*field, j.pending.Status = text, true
	}
}

// Note adds an Event.
func (j *Journal) Note(kind, node, format string, args ...any) {
	j.pending.Events = append(j.pending.Events, Event{kind, node, fmt.Sprintf(format, args...)})
}

// Read decodes a record, if it exists.
func Read[T any](records map[string][]byte, name string, into *T) error {
	if data, ok := records[name]; ok {
		if err := json.Unmarshal(data, into); err != nil {
			return fmt.Errorf("reading the record %s: %w", name, err)
		}
	}
	return nil
}

// Require is Read for a record that every store has.
func Require[T any](records map[string][]byte, name string, into *T) error {
	if records[name] == nil {
		return fmt.Errorf("the record %s is missing", name)
	}
	return Read(records, name, into)
}

// ReadAll decodes the records whose names have the prefix, by the rest of their names.
func ReadAll[T any](records map[string][]byte, prefix string, into map[string]T) error {
	for name := range records {
		if id, ok := strings.CutPrefix(name, prefix); ok {
			var record T
			if err := Read(records, name, &record); err != nil {
				return err
			}
			into[id] = record
		}
	}
	return nil
}
