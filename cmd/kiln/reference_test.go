package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var update = flag.Bool("update", false, "rewrite docs/reference/commands.md")

const refresh = "go test ./cmd/kiln -run Reference -update"

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference/commands.md"
	root, _ := newRoot()
	var page strings.Builder
	fmt.Fprintf(&page, "# Commands\n\n<!-- Made from the commands' help: %s -->\n\nEvery command takes these flags:\n\n```text\n%s```\n\n| For | Commands |\n|---|---|\n",
		refresh, root.PersistentFlags().FlagUsages())
	for _, chapter := range root.Groups() {
		var links []string
		for _, cmd := range root.Commands() {
			if cmd.GroupID == chapter.ID {
				links = append(links, fmt.Sprintf("[%s](#kiln-%[1]s)", cmd.Name()))
			}
		}
		fmt.Fprintf(&page, "| %s | %s |\n", strings.TrimSuffix(chapter.Title, ":"), strings.Join(links, ", "))
	}
	for _, cmd := range root.Commands() {
		describe(&page, cmd, "##")
	}
	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(path); string(have) != page.String() {
		t.Errorf("docs/reference/commands.md is stale; run %s", refresh)
	}
}

func describe(page *strings.Builder, cmd *cobra.Command, heading string) {
	if cmd.Hidden {
		return
	}
	text := cmp.Or(cmd.Long, cmd.Short+".")
	// Cobra's own commands come with pages of text.
	builtin := cmd.Name() == "completion" || cmd.Name() == "help"
	if builtin {
		text = cmd.Short + "."
	}
	text = strings.NewReplacer("<", `\<`, "*", `\*`).Replace(text)
	fmt.Fprintf(page, "\n%s %s\n\n%s\n", heading, cmd.CommandPath(), text)
	if flags := cmd.LocalFlags().FlagUsages(); flags != "" || cmd.Use != cmd.Name() {
		fmt.Fprintf(page, "\n```text\n%s %s\n%s```\n", cmd.Parent().CommandPath(), cmd.Use, flags)
	}
	if builtin || !cmd.HasSubCommands() {
		fmt.Fprintf(page, "\n```sh\n%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])
		return
	}
	for _, child := range cmd.Commands() {
		describe(page, child, heading+"#")
	}
}
