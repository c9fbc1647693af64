package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/manifests"
)

// explainArgs replaces cobra's count of arguments with how to write the command.
func explainArgs(cmd *cobra.Command) {
	check := cmd.Args
	if check == nil || cmd.Name() == "help" {
		return
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		err, path := check(cmd, args), cmd.CommandPath()
		switch {
		case err == nil:
			return nil
		case cmd.HasSubCommands():
			return manifests.Inputf("%s has no command %q; it has %s", path, args[0], subcommands(cmd))
		case check(cmd, nil) == nil && check(cmd, args[:1]) != nil:
			return manifests.Inputf("%s takes no argument, and got %q; see %[1]s --help", path, args[0])
		}
		example, _, _ := strings.Cut(strings.TrimSpace(cmd.Example), "\n")
		return manifests.Inputf("wrong number of arguments for %s %s; for example: %s", cmd.Parent().CommandPath(), cmd.Use, example)
	}
}

func subcommands(cmd *cobra.Command) string {
	var names []string
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			names = append(names, child.Name())
		}
	}
	return strings.Join(names, ", ")
}

func needSubcommand(cmd *cobra.Command, _ []string) error {
	return manifests.Inputf("%s needs a subcommand: %s; see %[1]s --help", cmd.CommandPath(), subcommands(cmd))
}

// pointToHelp gives cobra's other complaints a remedy, unless they suggest a command.
func pointToHelp(cmd *cobra.Command, err error) error {
	if errors.Is(err, manifests.ErrInput) || strings.Contains(err.Error(), "\n") {
		return err
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}
