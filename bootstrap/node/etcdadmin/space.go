package etcdadmin

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// longWork allows for a database of many gigabytes on a slow disk.
const longWork = "--command-timeout=10m"

// Status is what a member says of itself.
type Status struct {
	protocol.EtcdMember
	Revision int64
	leader   uint64
}

// Voter is a member that has a vote and has run.
type Voter struct{ ClientURL, PeerURL string }

// Status asks the member at a client URL. It needs no quorum.
func (c Client) Status(ctx context.Context, url string) (Status, error) {
	out, err := c.run(ctx, []string{url}, "endpoint", "status", "--write-out", "json")
	if err != nil {
		return Status{}, err
	}
	return parseStatus(out)
}

// alarmName finds the alarm in an error such as "memberID:42 alarm:NOSPACE ".
var alarmName = regexp.MustCompile(`alarm:\s*([A-Z]+)`)

func parseStatus(out []byte) (Status, error) {
	var answers []struct {
		Status struct {
			Header struct {
				Member   uint64 `json:"member_id"`
				Revision int64
			}
			Version                          string
			Leader                           uint64
			DBSize, DBSizeInUse, DBSizeQuota int64
			Errors                           []string
		}
	}
	if err := json.Unmarshal(out, &answers); err != nil || len(answers) != 1 {
		return Status{}, fmt.Errorf("etcd's status cannot be read: %.200q", out)
	}
	a := answers[0].Status
	s := Status{Revision: a.Header.Revision, leader: a.Leader, EtcdMember: protocol.EtcdMember{
		ID: strconv.FormatUint(a.Header.Member, 16), Version: a.Version, Leader: a.Leader == a.Header.Member,
		Size: a.DBSize, InUse: a.DBSizeInUse, Quota: max(a.DBSizeQuota, 0),
	}}
	for _, text := range a.Errors {
		if alarm := alarmName.FindStringSubmatch(text); alarm != nil {
			s.Alarms = append(s.Alarms, alarm[1])
		} else {
			s.Error = text
		}
	}
	s.Alarms = slices.Compact(slices.Sorted(slices.Values(s.Alarms)))
	return s, nil
}

// Voters needs a quorum.
func (c Client) Voters(ctx context.Context) (voters []Voter, err error) {
	members, _, err := c.find(ctx, "")
	for _, m := range members {
		if !m.IsLearner && len(m.ClientURLs) > 0 {
			voters = append(voters, Voter{m.ClientURLs[0], m.PeerURLs[0]})
		}
	}
	return voters, err
}

// Compact has all members drop the history before a revision.
func (c Client) Compact(ctx context.Context, revision int64) error {
	_, err := c.run(ctx, c.Endpoints, "compaction", "--physical", longWork, strconv.FormatInt(revision, 10))
	if err != nil && strings.Contains(err.Error(), "has been compacted") {
		return nil
	}
	return err
}

// Defragment shrinks the database of the member at a client URL, which serves nothing meanwhile.
func (c Client) Defragment(ctx context.Context, url string) error {
	_, err := c.run(ctx, []string{url}, "defrag", longWork)
	return err
}

// Disarm clears every alarm.
func (c Client) Disarm(ctx context.Context) error {
	_, err := c.run(ctx, c.Endpoints, "alarm", "disarm")
	return err
}
