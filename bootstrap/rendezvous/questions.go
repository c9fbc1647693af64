package rendezvous

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/redact"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/manifests"
)

const (
	// maxQuestions is how many may wait for one node.
	maxQuestions = 16
	// maxAnswer has room for a text whose every byte JSON must escape.
	maxAnswer = maxBody + 6*protocol.MaxAnswer
)

// question waits for its node. It lives only in the leader's memory, and only while its operator waits.
type question struct {
	protocol.Question
	answer   protocol.Answer
	answered chan struct{}
}

// setQuestions and questionsFor are for use inside an event.
func (l *ledger) setQuestions(key string, open []*question) {
	if l.questions[key] = open; len(open) == 0 {
		delete(l.questions, key)
	}
	l.wake(journal.Changes{Wake: []string{key}})
}

func (l *ledger) questionsFor(key string) (all []protocol.Question) {
	for _, q := range l.questions[key] {
		all = append(all, q.Question)
	}
	return all
}

func (c operatorCall) ask(q protocol.Question) (protocol.Answer, error) {
	if err := q.Check(); err != nil {
		return protocol.Answer{}, err
	}
	if q.Kind == protocol.QuestionStatus {
		return c.hiddenStatus()
	}
	if q.Kind == protocol.QuestionShow {
		return c.hiddenDetail(q)
	}
	var asked formation.Asked
	if err := c.do(func(s *formation.State, _ time.Time) (err error) {
		asked, err = s.View().Asked(q.Node)
		return err
	}); err != nil {
		return protocol.Answer{}, err
	}
	get := c.awaitAnswer
	if asked.Level == 0 {
		get = c.askFirstRelease
	}
	a, err := get(asked.Key, q)
	if err != nil {
		return a, err
	}
	hider, err := c.hider(q.Node)
	if err != nil {
		return protocol.Answer{}, err
	}
	if a.Error != "" {
		return protocol.Answer{}, protocol.Refusef("%s: %s", q.Node, line(hider.Hide(a.Error), maxError))
	}
	return protocol.Answer{Text: scrub(hider.Hide(a.Text)), Cursor: a.Cursor, More: a.More}, nil
}

// askFirstRelease gets the one log that such a node has.
func (c operatorCall) askFirstRelease(_ string, q protocol.Question) (protocol.Answer, error) {
	if l := q.Log; q.Kind != protocol.QuestionLog || l.Unit != "" || l.Kernel || l.All || l.Previous || l.Wait || !l.Since.IsZero() {
		return protocol.Answer{}, protocol.Refusef("%s runs an image of an older Kiln, which sends only what kiln node logs shows without flags; kiln upgrade brings the rest", q.Node)
	}
	log, err := c.fetchTail(protocol.NodeRequest{Name: q.Node})
	return protocol.Answer{Text: tail(log.Text, cmp.Or(q.MaxBytes, protocol.MaxLog))}, err
}

func (c operatorCall) awaitAnswer(key string, q protocol.Question) (protocol.Answer, error) {
	q.ID = rand.Text()
	l, open := c.ledger, &question{Question: q, answered: make(chan struct{})}
	defer func() {
		_, _ = l.apply(func(*formation.State, time.Time) error {
			l.setQuestions(key, slices.DeleteFunc(l.questions[key], func(other *question) bool { return other == open }))
			return nil
		})
	}()
	if err := c.do(func(*formation.State, time.Time) error {
		if len(l.questions[key]) >= maxQuestions {
			return errBusy
		}
		l.setQuestions(key, append(l.questions[key], open))
		return nil
	}); err != nil {
		return protocol.Answer{}, err
	}
	if answered, err := l.await(c.ctx, open.answered, time.After(protocol.AnswerWait)); err != nil {
		return protocol.Answer{}, err
	} else if !answered {
		return protocol.Answer{}, protocol.Errorf(protocol.CodeRetry, "%s gave no answer in %s; look at its console", q.Node, protocol.AnswerWait)
	}
	if q.Log.After == nil {
		c.record("logs", q.Node, "%s", q.Kind)
	}
	return open.answer, nil
}

// answer takes a late one in silence.
func (c nodeCall) answer(a protocol.Answer) (protocol.Empty, error) {
	if len(a.Text) > protocol.MaxAnswer {
		a = protocol.Answer{ID: a.ID, Error: "its answer is too long"}
	}
	return protocol.Empty{}, c.do(func(*formation.State, time.Time) error {
		open := c.ledger.questions[c.key]
		if i := slices.IndexFunc(open, func(q *question) bool { return q.ID == a.ID }); i >= 0 {
			open[i].answer = a
			close(open[i].answered)
			c.ledger.setQuestions(c.key, slices.Delete(open, i, i+1))
		}
		return nil
	})
}

// hider hides all secrets that the rendezvous knows of, but not those nodes' names. Keys in PEM are known by their form.
func (c *call) hider(nodes ...string) (redact.Hider, error) {
	var m manifests.Manifest
	if err := c.do(func(s *formation.State, _ time.Time) error {
		m = s.View().Manifest()
		return nil
	}); err != nil {
		return redact.Hider{}, err
	}
	var secrets redact.Secrets
	secrets.AddManifest(m)
	secrets.AddUserData(m)
	secrets.Add(string(c.ledger.vault.Encryption), string(c.keys.Seal), string(c.keys.Enrol))
	for generation := range c.State.Generation() {
		secrets.Add(string(c.keys.RenderKey(generation + 1).Key))
	}
	secrets.Keep(append(nodes, m.Name)...)
	return secrets.Hider(), nil
}

func (c operatorCall) hiddenStatus() (protocol.Answer, error) {
	status, err := c.status(protocol.StatusRequest{RollCall: true})
	if err != nil {
		return protocol.Answer{}, err
	}
	var names []string
	for _, n := range status.Nodes {
		names = append(names, n.Name, n.Role)
	}
	hider, errHider := c.hider(names...)
	data, err := json.MarshalIndent(status, "", "  ")
	if err := cmp.Or(errHider, err); err != nil {
		return protocol.Answer{}, err
	}
	return protocol.Answer{Text: hider.HideJSON(data)}, nil
}

func (c operatorCall) logs(r protocol.NodeRequest) (protocol.Log, error) {
	log, err := c.fetchTail(r)
	if err != nil {
		return log, err
	}
	hider, err := c.hider(r.Name)
	if err != nil {
		return protocol.Log{}, err
	}
	log.Text = hider.Hide(log.Text)
	return log, nil
}
