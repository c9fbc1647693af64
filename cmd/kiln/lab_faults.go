package main

import (
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/manifests"
)

// newLabFaults returns the commands that do to machines what the world does.
func newLabFaults(g *labGlobals) []*cobra.Command {
	command := func(verb supervisor.Verb, short, example string) *cobra.Command {
		return &cobra.Command{
			Use: string(verb) + " NAME...", Short: short, Example: "  kiln lab " + string(verb) + " " + example, Args: cobra.MinimumNArgs(1),
			RunE: func(cmd *cobra.Command, names []string) error { return g.do(cmd, verb, names) },
		}
	}
	heal := command(supervisor.Partition, "End a partition", "")
	heal.Use, heal.Example, heal.Args = "heal", "  kiln lab heal", cobra.NoArgs
	return []*cobra.Command{
		command(supervisor.Stop, "Cut the power of machines, or kill the rendezvous", "worker-1 rendezvous"),
		command(supervisor.Start, "Power machines or the rendezvous on", "worker-1 rendezvous"),
		command(supervisor.Reboot, "Stop machines or the rendezvous, and start them again", "control-plane-1"),
		command(supervisor.Pause, "Pause machines or the rendezvous", "control-plane-1"),
		command(supervisor.Resume, "Resume what was paused", "control-plane-1"),
		command(supervisor.Partition, "Cut machines off from the others and from the rendezvous", "control-plane-1 worker-1"),
		heal,
	}
}

func (g *labGlobals) do(cmd *cobra.Command, verb supervisor.Verb, names []string) error {
	l, err := g.find()
	if err != nil {
		return err
	}
	if names, err = l.Resolve(names); err != nil {
		return err
	}
	for _, name := range names {
		if _, isNode := l.Node(name); verb == supervisor.Partition && !isNode {
			return manifests.Inputf("%s is not on the nodes' network; use kiln lab pause to make it unreachable", name)
		}
	}
	_, err = supervisor.Do(cmd.Context(), l, supervisor.Request{Verb: verb, Names: names})
	return err
}
