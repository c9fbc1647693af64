package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/payload"
	"github.com/kiln/kiln/builder/format"
)

// chapters sort the verbs in kiln --help. A verb that is in none comes last.
var chapters = []struct{ title, verbs string }{
	{"The manifest:", "init import validate config plan schema"},
	{"Images:", "lock build inspect diff secureboot push pull netboot bundle"},
	{"Forming a cluster:", "render up serve state credential status page kubeconfig check lab"},
	{"Running a cluster:", "node etcd apply upgrade backup restore support"},
	{"This machine:", "doctor cache version completion help"},
}

var builtinExamples = map[string]string{
	"kiln":                       "kiln init && kiln lab up\n  kiln build --format qcow2\n  kiln render --all -o user-data\n  kiln up",
	"kiln help":                  "kiln help lab up",
	"kiln completion bash":       "source <(kiln completion bash)",
	"kiln completion zsh":        `kiln completion zsh > "${fpath[1]}/_kiln"`,
	"kiln completion fish":       "kiln completion fish > ~/.config/fish/completions/kiln.fish",
	"kiln completion powershell": "kiln completion powershell | Out-String | Invoke-Expression",
}

// finishHelp adds what no single verb can know: chapters, the examples of groups, and completions.
func finishHelp(root *cobra.Command, g *globals) {
	for _, chapter := range chapters {
		root.AddGroup(&cobra.Group{ID: chapter.title, Title: chapter.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(strings.Fields(chapter.verbs), cmd.Name()) {
				cmd.GroupID = chapter.title
			}
		}
	}
	eachCommand(root, func(cmd *cobra.Command) {
		addExample(cmd)
		explainArgs(cmd)
		for name, values := range flagValues(cmd, g) {
			// Cobra refuses a flag that the command lacks, or that a parent's call has covered.
			_ = cmd.RegisterFlagCompletionFunc(name, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
				return values(), cobra.ShellCompDirectiveNoFileComp
			})
		}
	})
}

// eachCommand visits children before their parent.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
	visit(cmd)
}

// addExample gives a group the first example of each of its commands.
func addExample(cmd *cobra.Command) {
	if example, ok := builtinExamples[cmd.CommandPath()]; ok {
		cmd.Example = "  " + example
	}
	if cmd.Example != "" {
		return
	}
	var lines []string
	for _, child := range cmd.Commands() {
		first, _, _ := strings.Cut(child.Example, "\n")
		lines = append(lines, first)
	}
	cmd.Example = strings.Join(lines, "\n")
}

// flagValues are asked for only when the user presses Tab. A manifest that cannot be read offers no names.
func flagValues(cmd *cobra.Command, g *globals) map[string]func() []string {
	words := func(text string) func() []string { return func() []string { return strings.Split(text, ", ") } }
	values := map[string]func() []string{
		"arch":     words("amd64, arm64"),
		"driver":   words("vm, container"),
		"as":       words("server, renderer, operator"),
		"platform": words(payload.PlatformNames()),
		"role": func() []string {
			m, _ := g.manifestInUse()
			return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq([]string{"control-plane", "worker"}, maps.Keys(m.Roles)))))
		},
		"node": func() []string {
			m, _ := g.manifestInUse()
			return slices.Sorted(maps.Keys(m.Nodes))
		},
	}
	switch cmd.Name() {
	case "build", "pull":
		values["format"] = format.Names
	case "render":
		values["format"] = words("cloud-init, ignition")
	}
	return values
}
