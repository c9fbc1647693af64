package join

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/drain"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	secrets   = "/api/v1/namespaces/kube-system/secrets"
	tokenType = "bootstrap.kubernetes.io/token"
	// tokenLife covers the slowest join that kubeadm's time-outs allow.
	tokenLife = 15 * time.Minute
	nodeLabel = "kiln/node"
	taskLabel = "kiln/chore"
	// serialGroup, with the number of a token's task, sets the node apart from one that was revoked under its name.
	serialGroup = "system:bootstrappers:" + protocol.SerialPrefix
)

type secret struct {
	kube.ObjectMeta `json:"metadata"`
	Type            string            `json:"type"`
	StringData      map[string]string `json:"stringData"`
}

// NewToken returns a random token in kubeadm's form.
func NewToken() string {
	text := strings.ToLower(rand.Text())
	return text[:6] + "." + text[6:22]
}

// nameHash stands for a node where its name, with dots or too long, cannot.
func nameHash(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:20])
}

// nodeGroup binds a token to one name: the API server copies a token's groups
// into every certificate request made with it.
func nodeGroup(name string) string { return joinGroup + ":node:" + nameHash(name) }

// Do carries out a task.
func Do(ctx context.Context, c *kube.Client, task protocol.Task, now time.Time) (protocol.TaskResult, error) {
	name := task.Admission.Name
	result := protocol.TaskResult{ID: task.ID, Node: name}
	// A slow control plane's tasks pass to another, whose token may be in use by now.
	earlier := nodeLabel + "=" + nameHash(name) + "," + taskLabel + "<" + task.ID
	if err := c.Delete(ctx, secrets+"?labelSelector="+url.QueryEscape(earlier)); err != nil {
		return result, fmt.Errorf("deleting the tokens of %s: %w", name, err)
	}
	if task.Evict {
		if err := drain.Abandon(ctx, c, name); err != nil {
			return result, fmt.Errorf("ending the pods of %s: %w", name, err)
		}
	}
	if task.Ghost {
		if err := c.Delete(ctx, nodes+name); err != nil {
			return result, err
		}
	}
	if task.Revoked {
		return result, c.Delete(ctx, records+name)
	}
	if err := writeRecord(ctx, c, task.Admission); err != nil {
		return result, fmt.Errorf("recording the admission of %s: %w", name, err)
	}
	if task.Attempt == 0 {
		if err := label(ctx, c, task.Admission); err != nil {
			return result, err
		}
		return result, relabel(ctx, c, name, task.Relabelling)
	}

	token := protocol.Token{Attempt: task.Attempt, Value: NewToken(), Expires: now.Add(tokenLife).UTC().Truncate(time.Second)}
	id, value, _ := strings.Cut(token.Value, ".")
	_, err := kube.Create(ctx, c, secrets, secret{
		kube.ObjectMeta{Name: "bootstrap-token-" + id, Labels: map[string]string{nodeLabel: nameHash(name), taskLabel: task.ID}},
		tokenType,
		map[string]string{
			"description":                    "lets " + name + " join",
			"token-id":                       id,
			"token-secret":                   value,
			"expiration":                     token.Expires.Format(time.RFC3339),
			"usage-bootstrap-authentication": "true",
			"auth-extra-groups":              joinGroup + "," + nodeGroup(name) + "," + serialGroup + task.ID,
		},
	})
	if err != nil {
		return result, fmt.Errorf("minting a token for %s: %w", name, err)
	}
	result.Token = &token
	return result, nil
}

// DeleteToken deletes one by its value.
func DeleteToken(ctx context.Context, c *kube.Client, token string) error {
	id, _, _ := strings.Cut(token, ".")
	return c.Delete(ctx, secrets+"/bootstrap-token-"+id)
}
