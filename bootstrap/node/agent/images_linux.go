package agent

import (
	"context"
	"sync"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// imageImporter starts with what every node needs, and adds what the machine's role needs once that is known.
type imageImporter struct {
	status   *control.Status
	desired  desiredInput
	imported *control.Value[bool]
	// containerd may get a disk of its own, so only a machine that knows nothing of itself starts before mounted. It holds early meanwhile.
	mounted control.Input[bool]
	early   *sync.Mutex

	prepare func(context.Context, protocol.DesiredState) error
}

func (i imageImporter) Run(ctx context.Context) {
	i.imported.Set(i.status.Until(ctx, "importing images", i.importImages) == nil)
}

func (i imageImporter) importImages(ctx context.Context) error {
	outside := func(o protocol.DesiredState) bool { return named(o) && !o.Machine.InKubernetes() }
	if outside(i.desired.Get()) {
		return nil
	}
	wanted, stop := i.desired.While(ctx, func(o protocol.DesiredState) bool { return !outside(o) }, nil)
	defer stop()
	err := i.importEarly(wanted)
	if err == nil {
		_, err = i.desired.Await(wanted, func(o protocol.DesiredState) bool { return o.Machine.InKubernetes() })
	}
	if err == nil {
		_, err = i.mounted.Await(wanted, func(mounted bool) bool { return mounted })
	}
	if err == nil {
		err = i.prepare(wanted, i.desired.Get())
	}
	if outside(i.desired.Get()) {
		return nil
	}
	return err
}

func (i imageImporter) importEarly(ctx context.Context) error {
	i.early.Lock()
	defer i.early.Unlock()
	if o := i.desired.Get(); !named(o) {
		return i.prepare(ctx, o)
	}
	return nil
}
