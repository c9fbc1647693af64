package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

func newNetboot() *cobra.Command {
	var (
		f                pullFlags
		told             osimage.Install
		keys, repository string
	)
	cmd := &cobra.Command{
		Use:   "netboot REF",
		Short: "Make a small installer that fetches an image from a registry",
		Long: `Make a small installer that fetches an image from a registry by its digest, and print its files:
a UEFI program, the iPXE script that starts it, and an ISO.

The installer holds the CA, the public key and the login that the flags name. Whoever can
read it can read that login, so give one that can only pull. A stored login is never put in.`,
		Example: `  kiln netboot --key cosign.pub -o /srv/boot registry.example.com/os/kiln:v1
  kiln netboot --ca ca.crt --username nodes --password-file pw --disk nvme0n1 192.0.2.5:5000/kiln:v1`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if told.Disk == "" && (told.Wipe || cmd.Flags().Changed("disk")) {
				return manifests.Inputf("--disk must name the disk to install to; without --disk and --wipe the installer asks")
			}
			site, err := oci.ParseReference(repository)
			if cmd.Flags().Changed("repository") && (err != nil || site.Name() != repository) {
				return manifests.Inputf("--repository is %q; write it as REGISTRY/NAME, with no tag or digest", repository)
			}
			signer, err := loadSigner(cmd, keys)
			if err != nil {
				return err
			}
			progress, done := watchBuild(cmd.ErrOrStderr())
			defer done()
			p, err := f.open(cmd, args[0], progress)
			if err != nil {
				return err
			}
			image := cmp.Or(repository, p.ref.Name()) + "@" + p.ref.Digest.String()
			told.Registry = osimage.Registry{Image: image, CA: []byte(certificatesIn(p.access.CA)), PlainHTTP: p.access.PlainHTTP}
			if p.key != nil {
				told.Registry.Key = p.key.PEM()
			}
			if login := p.access.Login; f.registry.username != "" {
				told.Registry.Login = []byte(login.Username + ":" + login.Password)
			} else if login.Password != "" || login.IdentityToken != "" {
				progress.Warn("the installer gets no login; if the registry asks for one, give --username and --password-file")
			}
			if p.Image.SecureBoot != nil && signer == nil {
				progress.Warn("the image is signed for Secure Boot and this installer is not; add --secure-boot if firmware must verify it")
			}
			files, err := p.Netboot(cmd.Context(), f.dir, told, signer)
			if err != nil {
				return err
			}
			return f.print(cmd, p, files)
		},
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&repository, "repository", "", "the `REGISTRY/NAME` by which machines reach the image, if it is not as in REF")
	flags.StringVar(&told.Disk, "disk", "", "install to the disk with this `name` or serial number, and ask nothing")
	flags.BoolVar(&told.Wipe, "wipe", false, "destroy what that disk holds")
	flags.StringVar(&keys, "secure-boot", "", "sign the installer for Secure Boot with db.key and db.crt in this `folder`")
	return cmd
}
