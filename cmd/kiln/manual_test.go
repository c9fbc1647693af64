package main

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// runnable are the commands that need no image, server or cluster.
var runnable = regexp.MustCompile(`^kiln (init|validate|config|plan|schema|render|state export|secureboot keys|doctor|version|help|cache.*)$`)

// exampleManifest has all that examples refer to.
const exampleManifest = `apiVersion: kiln/v1
name: demo
image: {layers: [vmware], packages: [tcpdump]}
rendezvous: {urls: ["https://192.0.2.10:7443"]}
nodes: {cp1: {role: control-plane}}
`

// kilnCalls returns the arguments of each call of kiln in a shell script, which it does not run.
func kilnCalls(t *testing.T, script string) (calls [][]string) {
	t.Helper()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		t.Fatalf("%v in\n%s", err, script)
	}
	variables := map[string]string{}
	config := &expand.Config{
		Env:       expand.FuncEnviron(func(name string) string { return cmp.Or(variables[name], "/"+name) }),
		CmdSubst:  func(w io.Writer, _ *syntax.CmdSubst) error { _, err := io.WriteString(w, "output"); return err },
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return "/pipe", nil },
	}
	variables["IFS"], variables["HOME"] = " ", "home"
	syntax.Walk(file, func(node syntax.Node) bool {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			return true
		}
		for _, assign := range call.Assigns {
			variables[assign.Name.Value], _ = expand.Literal(config, assign.Value)
		}
		words, _ := expand.Fields(config, call.Args...)
		if len(words) > 3 && words[0] == "sudo" && words[1] == "-u" {
			words = words[3:]
		} else if len(words) > 2 && words[0] == "ssh" {
			words = words[2:]
		}
		if len(words) > 0 && words[0] == "kiln" {
			calls = append(calls, words[1:])
		}
		return true
	})
	return calls
}

// tryCall runs a call in a project of its own if it can, and otherwise only as far as the checks of its usage.
func tryCall(t *testing.T, args []string) (cmd *cobra.Command, ran bool) {
	t.Helper()
	root, _ := newRoot()
	cmd, _, _ = root.Find(args)
	ran = runnable.MatchString(cmd.CommandPath()) && !slices.ContainsFunc(args, func(arg string) bool { return filepath.IsAbs(arg) || strings.HasPrefix(arg, "..") })
	if ran {
		t.Chdir(t.TempDir())
		t.Setenv("KILN_CACHE", "cache")
		name := "cluster.yaml"
		if at := slices.Index(args, "-f"); at >= 0 {
			name = args[at+1]
		}
		if cmd.Name() != "init" {
			if err := os.WriteFile(name, []byte(exampleManifest), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	} else if !cmd.HasSubCommands() {
		cmd.PreRunE, cmd.RunE = nil, func(*cobra.Command, []string) error { return nil }
	}
	root.SetArgs(args)
	root.SetOut(io.Discard)
	root.SetErr(io.Discard)
	if err := root.ExecuteContext(t.Context()); err != nil {
		t.Errorf("kiln %s: %v", strings.Join(args, " "), err)
	}
	return cmd, ran
}

func TestEveryCommandHasAnExampleThatWorks(t *testing.T) {
	root, _ := newRoot()
	eachCommand(root, func(cmd *cobra.Command) {
		if cmd.Hidden {
			return
		}
		t.Run(cmd.CommandPath(), func(t *testing.T) {
			shown := false
			for _, args := range kilnCalls(t, cmd.Example) {
				called, _ := tryCall(t, args)
				shown = shown || strings.HasPrefix(called.CommandPath()+" ", cmd.CommandPath()+" ")
			}
			if !shown {
				t.Error("its help has no example of it")
			}
			if cmd.Parent() == root && cmd.GroupID == "" {
				t.Error("it is in no chapter; add it in help.go")
			}
		})
	})
}

var (
	shellBlock = regexp.MustCompile("(?ms)^ *```(sh|console)\n(.*?)^ *```")
	printed    = regexp.MustCompile(`(?m)^([^$\n].*|\$ )`)
	mention    = regexp.MustCompile("`kiln ([^`]+)`")
)

func TestTheManualsCommandsWork(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	nested, _ := filepath.Glob("../../docs/*/*.md")
	var all, run int
	for _, path := range slices.Concat(pages, nested, []string{"../../README.md"}) {
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if filepath.Base(path) == "commands.md" {
			continue // It is the help.
		}
		t.Run(strings.TrimPrefix(path, "../../"), func(t *testing.T) {
			// One script, since a block may use the variables of an earlier one.
			var script strings.Builder
			for _, block := range shellBlock.FindAllStringSubmatch(string(page), -1) {
				if block[1] == "console" {
					block[2] = printed.ReplaceAllString(block[2], "")
				}
				script.WriteString(block[2])
			}
			for _, args := range kilnCalls(t, script.String()) {
				all++
				if _, ran := tryCall(t, args); ran {
					run++
				}
			}
			for _, text := range mention.FindAllStringSubmatch(string(page), -1) {
				checkMention(t, text[1])
			}
		})
	}
	if t.Logf("of %d commands %d were run", all, run); run == 0 || run == all {
		t.Error("the blocks were not understood")
	}
}

// checkMention is for a command in a sentence, which may be a part or a pattern of a call.
func checkMention(t *testing.T, text string) {
	t.Helper()
	root, _ := newRoot()
	cmd, rest, err := root.Find(strings.Fields(regexp.MustCompile(`^[a-z ]*`).FindString(text)))
	if err != nil || cmd.HasSubCommands() && len(rest) > 0 {
		t.Errorf("`kiln %s` is no command", text)
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	own, _, _ := strings.Cut(text, " -- ")
	for _, flag := range regexp.MustCompile(`[ (\[]--([a-z-]+)`).FindAllStringSubmatch(" "+own, -1) {
		if cmd.Flag(flag[1]) == nil {
			t.Errorf("`kiln %s`: there is no flag --%s", text, flag[1])
		}
	}
}
