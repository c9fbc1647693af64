package builder

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/builder/format"
	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/internal/containers"
	"github.com/kiln/kiln/builder/internal/initrd"
	"github.com/kiln/kiln/builder/internal/stage"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/rootfs"
	"github.com/kiln/kiln/builder/rootfs/squashfs"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/manifests"
)

// Target says what to write, and where. Nothing in it reaches the image's bytes.
type Target struct {
	Dir string
	// Name starts the name of each file.
	Name string
	// Formats may be empty, for the root file system alone.
	Formats []format.Format
}

// Build makes the image, and locks whatever is not locked yet.
func Build(ctx context.Context, img manifests.Image, o Options, t Target) (result Result, err error) {
	s, err := newSources(ctx, img, o)
	if err != nil {
		return Result{}, err
	}
	s.unpackEarly = true
	s.Progress.Note("waiting for another build into " + t.Dir)
	out, err := stage.Open(ctx, t.Dir)
	s.Progress.Note("")
	if err != nil {
		return Result{}, err
	}
	defer out.Close()
	err = s.mend(ctx, func() error {
		defer out.Drop()
		result, err = s.build(ctx, t, out)
		return err
	})
	return result, out.Explain(err)
}

func (s sources) build(ctx context.Context, t Target, out *stage.Dir) (Result, error) {
	in, err := s.settle(ctx)
	if err != nil {
		return Result{}, err
	}
	last, err := s.lastBuild(in, t)
	if err != nil {
		return Result{}, err
	}
	if last.covers(t) {
		return s.Progress.report(last, t, true), nil
	}

	s.Progress.Phase("Assembling the file tree")
	root, err := s.assemble(ctx, in)
	if err != nil {
		return Result{}, err
	}
	at := newest(in.lock.Packages[s.Arch])

	s.Progress.Phase("Compressing the root")
	rootFile, err := out.Create(t.Name + rootSuffix)
	if err != nil {
		return Result{}, err
	}
	bill, err := out.Create(t.Name + sbomSuffix)
	if err != nil {
		return Result{}, err
	}
	sealed := newSealer()
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		_ = sealed.Wait() // Either publish has seen its error, or another came first.
	}()
	sealed.Go(func() error {
		defer sealed.add(bill)
		return s.writeSBOM(ctx, in, root.Tree, at, bill)
	})
	size, err := squashfs.Write(ctx, rootFile, root.Tree.Entries(), squashfs.Options{Time: at, Cache: s.Cache})
	if err != nil {
		return Result{}, err
	}
	sealed.add(rootFile)

	if len(t.Formats) > 0 {
		s.Progress.Phase("Making the initrd, the verity tree and the kernel image")
		d, err := s.disk(ctx, root, io.NewSectionReader(rootFile, 0, size), at)
		if err != nil {
			return Result{}, err
		}
		disks, err := s.Progress.writeFormats(ctx, d, t, out)
		if err != nil {
			return Result{}, err
		}
		sealed.add(disks...)
	}

	built, err := s.publish(ctx, in, last, root.Warnings, sealed, t, out)
	if err != nil {
		return Result{}, err
	}
	return s.Progress.report(built, t, false), nil
}

// settle brings the lock up to the manifest, and says what that changed.
func (s sources) settle(ctx context.Context) (inputs, error) {
	before, release, err := takeLock(ctx, s.Options)
	if err != nil {
		return inputs{}, err
	}
	defer release()
	in, err := s.pin(ctx, before, s.Arch, false)
	if err != nil {
		return inputs{}, err
	}
	if err := s.save(before, in.lock); err != nil {
		return inputs{}, err
	}
	if changes := lock.Diff(before, in.lock); len(changes) > 0 {
		s.Progress.Phase(lock.Name + ": " + lock.Summary(changes))
	}
	s.keepPackages(in.lock.Packages[s.Arch])
	return in, nil
}

// keepPackages marks the .debs as used. A warm build reads none, but the next edit or bundle may.
func (s sources) keepPackages(packages []debian.Package) {
	for _, p := range packages {
		s.Cache.Get(p.SHA256)
	}
}

// assemble makes the root's tree: Debian, the layers, the components and the container images.
func (s sources) assemble(ctx context.Context, in inputs) (rootfs.Root, error) {
	pins, err := debian.Select(in.lock.Packages[s.Arch], rootfs.Request(in.layers, s.img, s.Arch))
	if err != nil {
		return rootfs.Root{}, err
	}
	packages, err := s.archive(s.Arch).Unpack(ctx, pins)
	if err != nil {
		return rootfs.Root{}, err
	}
	input := rootfs.Input{Cache: s.Cache, Image: s.img, Arch: s.Arch, Layers: in.layers, Packages: packages}
	for _, name := range slices.Sorted(maps.Keys(in.components)) {
		if name != component.Runc {
			input.Components = append(input.Components, in.components[name].HostEntries()...)
		}
	}
	root, err := rootfs.Build(ctx, input)
	if err != nil {
		return rootfs.Root{}, err
	}
	if runc, replaced := in.components[component.Runc]; replaced {
		if err := root.Tree.Replace(runc.HostEntries()[0]); err != nil {
			return rootfs.Root{}, err
		}
	}
	images, err := s.containers(ctx, in, root.Tree)
	if err != nil {
		return rootfs.Root{}, err
	}
	contents := osimage.Contents{Version: osimage.ContentsVersion, Kubernetes: s.img.Kubernetes, Arch: s.Arch, Components: map[string]string{}}
	contents.State, contents.KernelArgs = osimage.StateVersion, s.img.Kernel.Args
	for name, c := range in.components {
		contents.Components[name] = c.Version
	}
	entries, err := containers.Lay(contents, images)
	if err != nil {
		return rootfs.Root{}, err
	}
	containers.Share(entries, root.Tree)
	if err := root.Tree.Add(entries...); err != nil {
		return rootfs.Root{}, manifests.Inputf("%w; use another path", err)
	}
	return root, nil
}

func (s sources) disk(ctx context.Context, root rootfs.Root, squashed *io.SectionReader, at time.Time) (disk.Disk, error) {
	early, err := initrd.Build(ctx, root.Tree, s.Cache)
	if err != nil {
		return disk.Disk{}, err
	}
	network, err := initrd.Network(ctx, root.Tree, s.Cache)
	if err != nil {
		return disk.Disk{}, err
	}
	p := disk.Parts{
		Arch: s.Arch, Root: squashed, KernelArgs: s.img.Kernel.Args, Signer: s.Signer, Time: at,
		Slot: int64(s.img.Disk.Slot), Capacity: int64(s.img.Disk.Size),
	}
	var errs [5]error
	p.Kernel, errs[0] = root.Kernel.ReadAll()
	p.Initrd, errs[1] = early.ReadAll()
	p.Stub, errs[2] = root.Stub.ReadAll()
	p.Loader, errs[3] = root.Loader.ReadAll()
	p.Network, errs[4] = network.ReadAll()
	if err := cmp.Or(errs[:]...); err != nil {
		return disk.Disk{}, err
	}
	return disk.Assemble(ctx, p)
}

// newest is the image's time: that of the latest index that a package was pinned from.
func newest(packages []debian.Package) time.Time {
	at := time.Unix(0, 0).UTC()
	for _, p := range packages {
		if listed, err := time.Parse("20060102T150405Z", p.Listed); err == nil && listed.After(at) {
			at = listed
		}
	}
	return at
}
