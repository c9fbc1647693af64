// Package support gathers one archive for a bug report, from the rendezvous and from every node that answers.
package support

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/internal/redact"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const (
	// format is that of the archive.
	format = 1
	// MaxText bounds the nodes' text in one archive, before compression.
	MaxText = 128 << 20
	// largestFile and smallestFile bound a file's share of that.
	largestFile, smallestFile = 512 << 10, 16 << 10
	// atOnce nodes are asked at a time.
	atOnce = 16
	folder = "kiln-support/"
)

// Options say what goes into the archive, beside what the rendezvous and the nodes say.
type Options struct {
	Version string
	// Manifest has the secrets and objects that this machine can read. Values are its add-ons' values, as YAML.
	Manifest manifests.Manifest
	Values   []string
	Lock     []byte
	Timeout  time.Duration
	// Progress is told of each node that is done.
	Progress func(done, all int)
}

// Summary is the archive's summary.json.
type Summary struct {
	Format  int       `json:"format"`
	Kiln    string    `json:"kiln"`
	Cluster string    `json:"cluster"`
	Taken   time.Time `json:"taken"`
	// Nodes are those of which the archive has anything.
	Nodes   []string  `json:"nodes"`
	Missing []Missing `json:"missing"`
}

// Missing is a node that sent nothing, or else one of its files.
type Missing struct {
	Node string `json:"node"`
	File string `json:"file,omitempty"`
	Why  string `json:"why"`
}

type part struct {
	file string
	kind protocol.QuestionKind
	log  protocol.LogQuery
}

func partsOf(n protocol.NodeStatus) []part {
	log := func(file string, q protocol.LogQuery) part {
		q.Lines = cmp.Or(q.Lines, 3000)
		return part{file + ".log", protocol.QuestionLog, q}
	}
	parts := []part{
		// Nodes of every release answer the first.
		log("kiln", protocol.LogQuery{Lines: 500}),
		{file: "state.txt", kind: protocol.QuestionState},
		log("journal", protocol.LogQuery{All: true}),
		log("kernel", protocol.LogQuery{Kernel: true}),
		log("previous-boot", protocol.LogQuery{All: true, Previous: true}),
	}
	var programs []string
	if (manifests.Machine{Runs: n.Runs}).InKubernetes() {
		programs = []string{"kube-proxy", "coredns"}
	}
	if slices.Contains(n.Runs, manifests.ControlPlane) {
		programs = append(programs, "kube-apiserver", "kube-controller-manager", "kube-scheduler")
	}
	if n.Etcd != nil {
		programs = append(programs, "etcd")
	}
	for _, name := range programs {
		parts = append(parts, log(name, protocol.LogQuery{Unit: name, Lines: 1000}))
	}
	return parts
}

// archive is safe for concurrent use.
type archive struct {
	hider redact.Hider

	mu      sync.Mutex
	tar     *tar.Writer
	room    int
	summary Summary
	err     error
}

// Write writes a tar archive in gzip. A node that does not answer in time is named in it, and is no error.
func Write(ctx context.Context, w io.Writer, c *client.Client, o Options) (Summary, error) {
	status, err := c.Status(ctx, "")
	if err != nil {
		return Summary{}, err
	}
	care := client.Care{Client: c}
	hidden, err := care.Ask(ctx, protocol.Question{Kind: protocol.QuestionStatus, Public: true})
	if err != nil {
		return Summary{}, err
	}
	packed := gzip.NewWriter(w)
	a := &archive{hider: hiderFor(o, status), tar: tar.NewWriter(packed), room: MaxText}
	a.summary = Summary{Format: format, Kiln: o.Version, Cluster: status.Cluster, Taken: status.Time, Nodes: []string{}, Missing: []Missing{}}
	a.add("status.json", a.hider.HideJSON([]byte(hidden.Text))+"\n")
	addJSON(a, "manifest.json", withoutSecrets(o.Manifest))
	if len(o.Lock) > 0 {
		// It is made to be committed, and its checksums look like keys.
		a.add("kiln.lock", redact.Forms(string(o.Lock)))
	}
	a.gather(ctx, care, status.Nodes, o)
	slices.Sort(a.summary.Nodes)
	slices.SortStableFunc(a.summary.Missing, func(a, b Missing) int { return cmp.Compare(a.Node, b.Node) })
	addJSON(a, "summary.json", a.summary)
	return a.summary, errors.Join(ctx.Err(), a.err, a.tar.Close(), packed.Close())
}

func (a *archive) gather(ctx context.Context, c client.Care, nodes []protocol.NodeStatus, o Options) {
	ctx, cancel := context.WithTimeoutCause(ctx, o.Timeout, fmt.Errorf("the time limit of %s was over", o.Timeout))
	defer cancel()
	// If time or room runs out, the sound workers of a large cluster are left out.
	rank := func(n protocol.NodeStatus) int {
		return slices.Index([]bool{n.Etcd != nil || n.Serving, !n.Ready, len(n.Advice) > 0, true}, true)
	}
	nodes = slices.SortedStableFunc(slices.Values(nodes), func(a, b protocol.NodeStatus) int { return rank(a) - rank(b) })
	var asking errgroup.Group
	asking.SetLimit(atOnce)
	done := 0
	for _, n := range nodes {
		asking.Go(func() error {
			got, missing := a.fromNode(ctx, c, n, min(max(MaxText/len(nodes)/len(partsOf(n)), smallestFile), largestFile))
			a.mu.Lock()
			defer a.mu.Unlock()
			if a.summary.Missing = append(a.summary.Missing, missing...); got {
				a.summary.Nodes = append(a.summary.Nodes, n.Name)
			}
			done++
			o.Progress(done, len(nodes))
			return nil
		})
	}
	_ = asking.Wait()
}

func (a *archive) fromNode(ctx context.Context, c client.Care, n protocol.NodeStatus, fileSize int) (got bool, missing []Missing) {
	// If this fails, so does the first part, which says why.
	if shown, err := a.ask(ctx, c, protocol.Question{Node: n.Name, Kind: protocol.QuestionShow, MaxBytes: fileSize, Public: true}); err == nil {
		a.add("nodes/"+n.Name+"/show.json", a.hider.HideJSON([]byte(shown.Text))+"\n")
	}
	for _, p := range partsOf(n) {
		answer, err := a.ask(ctx, c, protocol.Question{Node: n.Name, Kind: p.kind, Log: p.log, MaxBytes: fileSize, Public: true})
		switch {
		case err != nil && !got:
			return false, []Missing{{Node: n.Name, Why: a.hider.Hide(err.Error())}}
		case err != nil:
			missing = append(missing, Missing{n.Name, p.file, a.hider.Hide(err.Error())})
		case answer.Text != "":
			a.add("nodes/"+n.Name+"/"+p.file, a.hider.Hide(answer.Text))
		}
		got = true
	}
	return got, missing
}

// ask takes the answer's room beforehand, and gives back what is left of it.
func (a *archive) ask(ctx context.Context, c client.Care, q protocol.Question) (answer protocol.Answer, err error) {
	take := func(bytes int) int {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.room -= bytes
		return a.room
	}
	defer func() { take(len(answer.Text) - q.MaxBytes) }()
	if take(q.MaxBytes) < 0 {
		return answer, fmt.Errorf("the archive has its limit of %d MiB", MaxText>>20)
	}
	for ctx.Err() == nil {
		began := time.Now()
		// A quick refusal is the rendezvous' limit on requests, or its restart. A slow one is a node that hangs.
		if answer, err = c.Ask(ctx, q); ctx.Err() == nil && (protocol.CodeOf(err) != protocol.CodeRetry || time.Since(began) > protocol.AnswerWait/2) {
			return answer, err
		}
		time.Sleep(200 * time.Millisecond)
	}
	return answer, context.Cause(ctx)
}

func (a *archive) add(name, text string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.err == nil {
		a.err = a.tar.WriteHeader(&tar.Header{Name: folder + name, Mode: 0o644, Size: int64(len(text)), ModTime: a.summary.Taken})
	}
	if a.err == nil {
		_, a.err = io.WriteString(a.tar, text)
	}
}

func addJSON[T manifests.Manifest | Summary](a *archive, name string, v T) {
	data, err := json.MarshalIndent(v, "", "  ")
	a.err = cmp.Or(a.err, err)
	a.add(name, a.hider.HideJSON(data)+"\n")
}
