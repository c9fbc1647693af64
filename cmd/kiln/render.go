package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/payload"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

type renderOptions struct {
	choice                      machineChoice
	all                         bool
	format, platform, seed, dir string
}

func newRender(g *globals) *cobra.Command {
	var o renderOptions
	cmd := &cobra.Command{
		Use:   "render (--role ROLE | --node NAME | --all -o DIR)",
		Short: "Write the user-data that makes a machine join the cluster",
		Long: `Write the user-data that makes a machine join the cluster.

All machines of a role can boot the same user-data. It holds a credential that
enrols a machine in that role, so keep it as you would a password.`,
		Example: `  kiln render --role worker > worker.yaml
  kiln render --node cp1 --format ignition > cp1.ign
  kiln render --role control-plane --seed seed.img
  kiln render --role worker --platform aws > worker.yaml
  kiln render --all -o user-data`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd, g) },
	}
	o.choice.addFlags(cmd)
	cmd.Flags().BoolVar(&o.all, "all", false, "write a file for every role and every named node")
	cmd.Flags().StringVarP(&o.dir, "output", "o", "", "the `folder` that --all writes to")
	cmd.Flags().StringVar(&o.format, "format", "", "cloud-init or ignition (default: cloud-init, but ignition for qemu's fw_cfg)")
	cmd.Flags().StringVar(&o.platform, "platform", "nocloud", "where the machines run: "+payload.PlatformNames())
	cmd.Flags().StringVar(&o.seed, "seed", "", "write a seed disk, or for openstack a config drive, to this `file` in place of printing")
	return cmd
}

func (o renderOptions) checkUsage(cmd *cobra.Command) error {
	switch {
	case o.all == o.choice.made(cmd):
		return manifests.Inputf("render needs one of --role ROLE, --node NAME and --all -o DIR")
	case o.all && o.dir == "":
		return manifests.Inputf("--all writes several files; name their folder with -o DIR")
	case o.all && o.seed != "":
		return manifests.Inputf("--seed writes the disk of one role or node; use --role or --node in place of --all")
	case !o.all && o.dir != "":
		return manifests.Inputf("-o names the folder for --all; redirect the output to save one role's or node's user-data")
	}
	return nil
}

func (o renderOptions) run(cmd *cobra.Command, g *globals) error {
	if err := o.checkUsage(cmd); err != nil {
		return err
	}
	platform, err := payload.ParsePlatform(o.platform)
	if err != nil {
		return err
	}
	format := platform.Format(o.seed != "")
	if cmd.Flags().Changed("format") {
		if format, err = payload.ParseFormat(o.format); err != nil {
			return err
		}
	}
	m, err := g.manifest()
	if err == nil && m.Rendezvous.ThroughProxy {
		m, err = g.manifestWithSecrets(cmd)
	}
	if err != nil {
		return err
	}
	if err := platform.Check(format, o.seed != "", m.Image); err != nil {
		return err
	}
	machines, err := o.machines(cmd, m)
	if err != nil {
		return err
	}
	// Asked here so that a refused command makes no state folder.
	if len(m.Rendezvous.URLs) == 0 {
		return manifests.Inputf("user-data must say where machines reach kiln serve, and rendezvous.urls is empty; add the URL to %s, such as https://192.0.2.10:%d", g.file, protocol.RendezvousPort)
	}
	ring, err := g.openKeyring(cmd, m)
	if err != nil {
		return err
	}
	// Nothing is written unless all of it fits the platform.
	files := make([]map[string][]byte, len(machines))
	for i, machine := range machines {
		warnOfOtherFragment(cmd, format, machine)
		ticket, err := ring.Ticket(m, machine)
		if err != nil {
			return err
		}
		userData, err := payload.UserData(format, ticket, machine)
		if err != nil {
			return err
		}
		meta := payload.Meta{Hostname: machine.Name, Early: len(machine.Network.Interfaces) > 0}
		if !o.all {
			return o.deliver(cmd, platform, userData, meta)
		}
		if files[i], err = platform.Files(fileName(machine), format, userData, meta); err != nil {
			return fmt.Errorf("%s: %w", fileName(machine), err)
		}
	}
	return o.save(cmd, files)
}

// fileName has a prefix because a role and a node may share a name.
func fileName(machine manifests.Machine) string {
	if machine.Name != "" {
		return "node-" + machine.Name
	}
	return "role-" + machine.Role
}

func warnOfOtherFragment(cmd *cobra.Command, format payload.Format, machine manifests.Machine) {
	used, other, key := machine.UserData.CloudInit, machine.UserData.Ignition, "ignition"
	if format == payload.Ignition {
		used, other, key = other, used, "cloudInit"
	}
	if len(used) == 0 && len(other) > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s: userData.%s is left out of user-data for %s\n", fileName(machine), key, format)
	}
}

func (o renderOptions) machines(cmd *cobra.Command, m manifests.Manifest) ([]manifests.Machine, error) {
	if !o.all {
		machine, err := o.choice.pick(cmd, m)
		return []manifests.Machine{machine}, err
	}
	var all []manifests.Machine
	for _, role := range slices.Sorted(maps.Keys(m.Roles)) {
		machine, err := m.ForRole(role)
		if err != nil {
			return nil, err
		}
		all = append(all, machine)
	}
	named := slices.DeleteFunc(m.Machines(), func(machine manifests.Machine) bool { return machine.Name == "" })
	return append(all, named...), nil
}

func (o renderOptions) deliver(cmd *cobra.Command, platform payload.Platform, userData []byte, meta payload.Meta) error {
	if o.seed != "" {
		disk, err := platform.Seed(userData, meta)
		if err != nil {
			return err
		}
		return payload.WriteFile(o.seed, disk)
	}
	text, err := platform.Text(userData, meta)
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}

func (o renderOptions) save(cmd *cobra.Command, all []map[string][]byte) error {
	for _, files := range all {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			path := filepath.Join(o.dir, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
				return manifests.Inputf("making the folder for user-data: %w; give -o a folder that you can write to", err)
			}
			if err := payload.WriteFile(path, files[name]); err != nil {
				return err
			}
			if _, err := fmt.Fprintln(cmd.OutOrStdout(), path); err != nil {
				return err
			}
		}
	}
	return nil
}
