package agent

import (
	"context"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// imageImporter starts with what every node needs, and adds what the machine's role needs once that is known.
type imageImporter struct {
	status   *control.Status
	desired  desiredInput
	imported *control.Value[bool]

	prepare func(context.Context, protocol.DesiredState) error
}

func (i imageImporter) Run(ctx context.Context) {
	i.imported.Set(i.status.Until(ctx, "importing images", i.importImages) == nil)
}

func (i imageImporter) importImages(ctx context.Context) error {
	outside := func(o protocol.DesiredState) bool { return named(o) && !o.Machine.InKubernetes() }
	o := i.desired.Get()
	if outside(o) {
		return nil
	}
	wanted, stop := i.desired.While(ctx, func(o protocol.DesiredState) bool { return !outside(o) }, nil)
	defer stop()
	err := i.prepare(wanted, o)
	if err == nil && !named(o) {
		if o, err = i.desired.Await(wanted, func(o protocol.DesiredState) bool { return o.Machine.InKubernetes() }); err == nil {
			err = i.prepare(wanted, o)
		}
	}
	if outside(i.desired.Get()) {
		return nil
	}
	return err
}
