package dist

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/kiln/kiln/builder/dist/output"
	"github.com/kiln/kiln/builder/format/iso"
	"github.com/kiln/kiln/builder/internal/initrd"
	"github.com/kiln/kiln/builder/internal/pack"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/secureboot"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// plainWord holds nothing that the kernel or iPXE would give a meaning: iPXE
// expands ${...} and backslashes, and ends a command at ||, &&, ; or #.
var plainWord = regexp.MustCompile(`^[^\x00-\x20\x7f-\x{10ffff}"\\$|&;#][^\x00-\x20\x7f-\x{10ffff}"\\$]*$`)

// Netboot writes the installer that fetches the image from a registry: as one UEFI
// program, with the iPXE script that starts it, and as an ISO. A signer, if not nil, signs it.
func (u Unpacker) Netboot(ctx context.Context, dir string, told osimage.Install, signer *secureboot.Signer) ([]output.File, error) {
	if told.Disk != "" && !plainWord.MatchString(told.Disk) {
		return nil, manifests.Inputf("%q is no disk's name or serial number; it must be one word of ASCII without quotes", told.Disk)
	}
	args, hidden := told.RegistryCmdline()
	var words bytes.Buffer
	if err := initrd.Write(&words, []tree.Entry{{Path: osimage.InstallerWordsPath, Mode: 0o600, Content: tree.Bytes([]byte(hidden))}}); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("%s-%s.netboot", u.Image.Name, u.Image.Arch)
	var files []output.File
	err := output.Stage(ctx, dir, u.Cache, u.Progress, func(ctx context.Context, out *output.Writer) error {
		contents, err := u.fetch(ctx, pack.BootParts)
		if err != nil {
			return err
		}
		d, err := pack.BootOnly(u.Image.Config, contents)
		if err != nil {
			return err
		}
		d.Parts.Signer = signer
		esp, err := d.InstallerFiles(words.Bytes(), args...)
		if err != nil {
			return err
		}
		script, err := ipxeScript(name+".efi", d.Cmdline(args...))
		if err != nil {
			return err
		}
		for _, file := range []struct {
			suffix string
			data   []byte
		}{{".efi", esp[osimage.UKIPath(1, d.Boot.RootHash)]}, {".ipxe", script}, {".iso", nil}} {
			f, err := out.Create(name + file.suffix)
			if err == nil && len(told.Registry.Login) > 0 && file.suffix != ".ipxe" {
				err = f.Chmod(0o600)
			}
			if err != nil {
				return err
			}
			if file.data == nil {
				err = iso.WriteBootOnly(ctx, f, d, esp)
			} else {
				_, err = f.Write(file.data)
			}
			if err != nil {
				return err
			}
			out.Finish(f)
		}
		written, err := out.Wait()
		if err != nil {
			return err
		}
		files = written.List(dir, name+".efi", name+".ipxe", name+".iso")
		return out.Commit(ctx)
	})
	return files, err
}

// ipxeScript repeats the program's own command line: iPXE always passes one, and
// without Secure Boot systemd's stub takes that in place of its own.
func ipxeScript(program, cmdline string) ([]byte, error) {
	for word := range strings.FieldsSeq(cmdline) {
		if !plainWord.MatchString(word) {
			return nil, manifests.Inputf("iPXE would change the kernel argument %q; leave $ and \\ out of image.kernel.args", word)
		}
	}
	return fmt.Appendf(nil, "#!ipxe\nchain %s %s\n", program, cmdline), nil
}
