package slot

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/secureboot"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/registry"
)

func newKey(t *testing.T) *cosign.PrivateKey {
	private, _ := registry.Key(t)
	text, err := os.ReadFile(private)
	must(t, err)
	key, err := cosign.ParsePrivateKey(text, nil)
	must(t, err)
	return key
}

func TestWhatDoesNotFitOrIsNotSignedIsRefusedBeforeAnyWrite(t *testing.T) {
	old, ours, theirs := newImage(t, noise(0, osimage.BlockSize), nil), newKey(t), newKey(t)
	keys, err := secureboot.NewKeys(rand.Reader, time.Now(), "test")
	must(t, err)
	folder := fstest.MapFS{}
	for name, data := range keys {
		folder[name] = &fstest.MapFile{Data: data}
	}
	signer, err := secureboot.Load(folder)
	must(t, err)
	firmware := func(db, dbx string) fstest.MapFS {
		vars := fstest.MapFS{}
		for name, value := range map[string][]byte{secureBootVariable: {1}, allowedVariable: keys[db], forbiddenVariable: keys[dbx]} {
			vars["sys/firmware/efi/efivars/"+name] = &fstest.MapFile{Data: append(make([]byte, 4), value...)}
		}
		return vars
	}
	trusting := fstest.MapFS{osimage.KeysDir[1:] + "/a.pub": {Data: []byte("junk")}, osimage.KeysDir[1:] + "/b.pub": {Data: ours.Public.PEM()}}

	for name, c := range map[string]struct {
		system         fstest.MapFS
		sealed, told   *cosign.PrivateKey
		signer         *secureboot.Signer
		change         func(*artifact.Config)
		arch, refusing string
	}{
		"digest alone":          {},
		"the operator's key":    {sealed: theirs, told: theirs},
		"the image's key":       {system: trusting, sealed: ours},
		"unsigned":              {told: ours, refusing: "is not signed"},
		"another signer":        {sealed: theirs, told: ours, refusing: "another key signed it"},
		"unsigned, keys baked":  {system: trusting, refusing: "no key in the running image"},
		"only the operator's":   {system: trusting, sealed: theirs, told: theirs, refusing: "no key in the running image"},
		"enrolled":              {system: firmware("db.esl", ""), signer: signer},
		"not enrolled":          {system: firmware("KEK.esl", ""), signer: signer, refusing: "db lacks its signer"},
		"revoked":               {system: firmware("db.esl", "db.esl"), signer: signer, refusing: "dbx forbids"},
		"no Secure Boot":        {system: firmware("db.esl", ""), refusing: "build it with --secure-boot"},
		"architecture":          {arch: "arm64", refusing: "no build for arm64"},
		"older Kiln":            {change: func(c *artifact.Config) { c.Contents.State = 0 }, refusing: "cannot go back"},
		"another root":          {change: func(c *artifact.Config) { c.RootHash = old.RootHash.String() }, refusing: "its root hash is"},
		"another root's kernel": {change: func(c *artifact.Config) { c.Slot *= 2 }, refusing: "belongs to another root"},
		"larger than the slot": {refusing: "the node's slots have 8", change: func(c *artifact.Config) {
			f := c.Files[artifact.Root]
			f.Size, f.Chunks = 3000*f.Size, slices.Repeat(f.Chunks, 3000)
			c.Slot, c.Files[artifact.Root] = osimage.GiB, f
		}},
	} {
		t.Run(name, func(t *testing.T) {
			im, d := newImage(t, noise(1, osimage.BlockSize), c.signer), newDrive(t, old)
			if c.change != nil {
				c.change(&im.config)
			}
			m, image, before := d.machine(old), im.named(t, c.sealed), d.steps
			if m.system = c.system; c.arch != "" {
				m.arch = c.arch
			}
			if c.told != nil {
				image.Key = string(c.told.Public.PEM())
			}
			err := m.stage(t.Context(), image, []source{{im, "the test"}}, nil)
			if c.refusing == "" {
				must(t, err)
			} else if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), c.refusing) || d.steps != before {
				t.Errorf("got %v after %d writes, want %q", err, d.steps-before, c.refusing)
			}
		})
	}
}

func TestOnlyMissingChunksAreFetched(t *testing.T) {
	shared := noise(0, 4*osimage.MiB)
	old, im := newImage(t, shared, nil), newImage(t, slices.Concat(noise(1, 3*osimage.MiB), shared), nil)
	d := newDrive(t, old)
	// The last writes are those of the table and of the kernel image.
	d.cut = d.steps + len(im.config.Files[artifact.Root].Chunks) + 7
	if err := im.stageOn(t, d.machine(old)); !errors.Is(err, errPower) || im.fetched > 6*osimage.MiB {
		t.Fatalf("fetched %d bytes of 7 MiB, 4 of which the running root has: %v", im.fetched, err)
	}
	d.cut, im.fetched = 0, 0
	must(t, im.stageOn(t, d.machine(old)))
	if im.fetched > osimage.MiB/2 {
		t.Errorf("fetched %d bytes again", im.fetched)
	}
}

// partial is a mirror without an image's chunks.
type partial struct{ *testImage }

func (p partial) Blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	if strings.Contains(d.MediaType, "chunk") {
		return nil, oci.ErrNotFound
	}
	return p.testImage.Blob(ctx, d)
}

func TestALaterSourceHasWhatMirrorsLack(t *testing.T) {
	old, im := newImage(t, noise(0, osimage.BlockSize), nil), newImage(t, noise(1, osimage.BlockSize), nil)
	d := newDrive(t, old)
	must(t, d.machine(old).stage(t.Context(), im.named(t, nil), []source{{&oci.Set{}, "empty"}, {partial{im}, "partial"}, {im, "whole"}}, nil))
	d.bootable(t, old, im)
}

// forgetful loses what is written to one place.
type forgetful struct {
	*drive
	at int64
}

func (f forgetful) WriteAt(p []byte, at int64) (int, error) {
	if at == f.at {
		return len(p), nil
	}
	return f.drive.WriteAt(p, at)
}

func TestASlotThatDoesNotReadBackGetsNoKernelImage(t *testing.T) {
	old, im := newImage(t, noise(0, osimage.MiB), nil), newImage(t, noise(1, osimage.MiB), nil)
	for _, lost := range []osimage.Span{osimage.NewPlan(slotSize).RootB, osimage.NewPlan(slotSize).VerityB} {
		d := newDrive(t, old)
		m := d.machine(old)
		m.open = func(bool) (medium, error) {
			opened, err := d.open(old.RootHash)
			opened.whole.device = forgetful{d, lost.Start}
			return opened, err
		}
		if err := im.stageOn(t, m); err == nil || !strings.Contains(err.Error(), "does not read back") {
			t.Errorf("got %v", err)
		}
		d.bootable(t, old)
	}
}

func TestATrialThatIsNotKeptGoesBackAndSaysWhy(t *testing.T) {
	old, im, third := newImage(t, noise(0, osimage.BlockSize), nil), newImage(t, noise(1, osimage.BlockSize), nil), newImage(t, noise(2, osimage.BlockSize), nil)
	d := newDrive(t, old)
	before, trial := d.machine(old), d.machine(im)
	boots := func(want *testImage) {
		t.Helper()
		if got, err := d.boot(t, old, im); err != nil || got != want {
			t.Fatalf("the other image boots: %v", err)
		}
	}
	must(t, im.stageOn(t, before))
	must(t, before.Arm(im.RootHash.String(), time.Hour))
	must(t, before.GoBack("never mind"))
	boots(old)

	for want, happens := range map[string]func(){
		"did not get as far as its disk": func() {},
		`last news: a "b" ""`:            func() { must(t, trial.Note("a\n\"b\" "+strings.Repeat(`"`, 9000))) },
		"not Ready within 5ms: no kubelet": func() {
			must(t, trial.Note("no kubelet"))
			patience, kept := trial.await(time.Second / 2)
			if must(t, trial.GiveUp(patience)); kept || trial.Keep() == nil {
				t.Error("the image was kept too late")
			}
		},
	} {
		must(t, before.Arm(im.RootHash.String(), 5*time.Millisecond))
		boots(im)
		if err := third.stageOn(t, trial); !errors.Is(err, errOnTrial) {
			t.Errorf("the way back was overwritten: %v", err)
		}
		happens()
		boots(old)
		if s, err := before.Status(); err != nil || s.IdleState != protocol.IdleFailed || !strings.Contains(s.Failure, want) {
			t.Errorf("got %+v, %v; want %q", s, err, want)
		}
	}
}

func TestRegistriesCountAsForContainerd(t *testing.T) {
	var from Sources
	from.DesiredState.Cluster.Registries = map[string]manifests.Registry{
		"a.test": {Mirrors: []string{"http://m.test/x"}}, "b.test": {Blocked: true}, "c.test": {Insecure: true},
		manifests.AnyRegistry: {Mirrors: []string{"https://any.test"}, MirrorsOnly: true},
	}
	for host, want := range map[string]string{
		"a.test": "http://m.test/x https://a.test", "b.test": "", "c.test": "https://c.test http://c.test", "d.test": "https://any.test",
	} {
		sources, err := from.of(protocol.Image{Repository: host + "/os"})
		var names []string
		for _, s := range sources {
			names = append(names, s.name)
		}
		if got := strings.Join(names, " "); got != want || errors.Is(err, ErrRefused) != (want == "") {
			t.Errorf("%s: got %q, %v; want %q", host, got, err, want)
		}
	}
}
