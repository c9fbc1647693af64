package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/builder/osimage"
)

// upgradeTidier lets go of what only an earlier image needed, once the whole cluster has left that.
type upgradeTidier struct {
	status  *control.Status
	memory  *memory
	desired desiredInput
	image   osimage.Contents

	unpin       func(ctx context.Context, refs []string) error
	dropBackups func() error
}

func (t upgradeTidier) Run(ctx context.Context) {
	t.status.Keep(ctx, "tidying up after the upgrade", 10*control.Resync, t.tidy, t.desired)
}

func (t upgradeTidier) tidy(ctx context.Context) error {
	o, pinned := t.desired.Get(), t.memory.Get().Upgrade.Pinned
	if len(pinned) == 0 || o.Upgraded == "" || o.Upgraded != t.status.Report.Get().Booted.Running {
		return nil
	}
	own := containerd.Refs(t.image, o)
	old := slices.DeleteFunc(slices.Clone(pinned), func(ref string) bool { return slices.Contains(own, ref) })
	if err := errors.Join(t.unpin(ctx, old), t.dropBackups()); err != nil {
		return err
	}
	return t.memory.remember(func(f *facts) { f.Upgrade = upgradeFacts{} })
}
