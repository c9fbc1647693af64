package protocol

import (
	"regexp"
	"time"
)

// The routes of a question. It reaches the node in its desired state, since nobody can dial a node.
const (
	// RouteAsk needs an operator's certificate, and waits for the Answer.
	RouteAsk    = "/v1/operator/ask"
	RouteAnswer = "/v1/node/answer"
)

// Level is what this release's nodes can do, for Report.Level. From 1 on they answer questions, reboot, look after etcd and refuse revoked certificates.
const Level = 1

const (
	// MaxAnswer is the most that Answer.Text may hold, in bytes.
	MaxAnswer = 1 << 20
	// AnswerWait is how long a node may take over a question.
	AnswerWait = 30 * time.Second
)

// QuestionKind says what a Question is about.
type QuestionKind string

// The kinds of question.
const (
	QuestionLog QuestionKind = "log"
	// QuestionState asks what the machine's own tools say of its units, disks, network and containers.
	QuestionState QuestionKind = "state"
	// QuestionStatus goes to no node. It asks for the Status as JSON, without the secrets that programs' errors may hold.
	QuestionStatus QuestionKind = "status"
	// QuestionShow does the same for a NodeDetail, so a silent node has an answer too.
	QuestionShow QuestionKind = "show"
)

// Question asks a node for text. It changes nothing, so it is not stored and can be asked again.
type Question struct {
	// ID is the rendezvous' to set.
	ID   string       `json:"id,omitempty"`
	Node string       `json:"node"`
	Kind QuestionKind `json:"kind"`
	Log  LogQuery     `json:"log,omitzero"`
	// MaxBytes, if set, asks for one answer of that size at most. Of a log it keeps the newest lines.
	MaxBytes int `json:"maxBytes,omitempty"`
	// Public has the node hide all that it booted with too, for text that others will read.
	Public bool `json:"public,omitempty"`
}

// LogQuery chooses lines of a log. With no Unit, Kernel or All it means Kiln's and Kubernetes' own programs.
type LogQuery struct {
	// Unit is a unit of systemd, or a container in kube-system.
	Unit   string `json:"unit,omitempty"`
	Kernel bool   `json:"kernel,omitempty"`
	All    bool   `json:"all,omitempty"`
	// Previous means the boot before this one.
	Previous bool `json:"previous,omitempty"`
	// Lines is how many of each program's last lines to begin with, or zero for all.
	Lines int       `json:"lines,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// After is the Cursor of the last answer.
	After Cursor `json:"after,omitempty"`
	// Wait holds the answer back for some seconds while there is no line.
	Wait bool `json:"wait,omitempty"`
}

// Cursor is how far each source of a log has been read. Only the node knows its meaning.
type Cursor map[string]string

// Answer answers the Question of the same ID.
type Answer struct {
	ID     string `json:"id,omitempty"`
	Text   string `json:"text"`
	Cursor Cursor `json:"cursor,omitempty"`
	// More means that lines after Cursor did not fit.
	More bool `json:"more,omitempty"`
	// Error says why the node cannot answer.
	Error string `json:"error,omitempty"`
}

var unitName = regexp.MustCompile(`^\w[\w:.@\\-]{0,254}$`)

// Check refuses a question that no node could answer.
func (q Question) Check() error {
	switch l := q.Log; {
	case l.Unit != "" && !unitName.MatchString(l.Unit):
		return Invalidf("%q is not the name of a unit; give one such as kubelet or kube-apiserver", l.Unit)
	case l.Lines < 0:
		return Invalidf("a log cannot have %d lines; give a number, or 0 for all", l.Lines)
	case q.MaxBytes < 0 || q.MaxBytes > MaxAnswer:
		return Invalidf("an answer holds %d KiB at most", MaxAnswer>>10)
	}
	return nil
}
