package ci

import (
	"archive/zip"
	"bytes"
	"cmp"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/test/need"
)

type action struct {
	Inputs map[string]struct{ Default string }
	Runs   struct{ Steps []yaml.Node }
}

func load[T any](t *testing.T, path string) (v T) {
	must(t, yaml.Unmarshal([]byte(read(t, path)), &v))
	return v
}

func TestLinters(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, ".git"), 0o755))
	write(t, filepath.Join(dir, "kiln/action.yml"), read(t, "github/action.yml"))
	// actionlint checks the inputs of a local action only.
	write(t, filepath.Join(dir, ".github/workflows/example.yml"), strings.ReplaceAll(read(t, "github/workflow.yml"), "kiln/kiln/ci/github@main", "./kiln"))
	// It reads steps only in a workflow, so the action's are put into one.
	a := load[action](t, "github/action.yml")
	inputs := map[string]any{}
	for name := range a.Inputs {
		inputs[name] = map[string]string{"type": "string"}
	}
	steps, err := yaml.Marshal(map[string]any{
		"on":   map[string]any{"workflow_call": map[string]any{"inputs": inputs}},
		"jobs": map[string]any{"action": map[string]any{"runs-on": "ubuntu-latest", "steps": a.Runs.Steps}},
	})
	must(t, err)
	write(t, filepath.Join(dir, ".github/workflows/steps.yml"), string(steps))

	for _, cmd := range []*exec.Cmd{exec.Command(need.Tool(t, "actionlint")), exec.Command(need.Tool(t, "shellcheck"), abs(t, "kiln-ci.sh"))} {
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", cmd, err, out)
		}
	}
}

func TestTheActionsOwnStep(t *testing.T) {
	j := newJob(t, "github")
	a := load[action](t, "github/action.yml")
	values := map[string]string{"runner.temp": j.home}
	for name, input := range a.Inputs {
		values["inputs."+name] = input.Default
	}
	maps.Copy(values, map[string]string{"inputs.task": "publish", "inputs.file": manifest, "inputs.token": token, "inputs.arch": "arm64"})
	var step struct {
		Env map[string]string
		Run string
	}
	must(t, a.Runs.Steps[len(a.Runs.Steps)-1].Decode(&step))
	j.set("KILN_FILE=", "KILN_TOKEN=", "GITHUB_ACTION_PATH="+abs(t, "github"), "GITHUB_OUTPUT="+j.home+"/output")
	j.tag()
	expand := func(text string) string {
		return regexp.MustCompile(`\$\{\{ .*? }}`).ReplaceAllStringFunc(text, func(s string) string { return values[strings.Trim(s, "${ }")] })
	}
	run := func() {
		for name, text := range step.Env {
			j.set(name + "=" + expand(text))
		}
		j.sh(step.Run)
	}
	run()
	equal(t, "uploads", j.uploaded(), "demo-arm64.qcow2 SHA256SUMS")

	maps.Copy(values, map[string]string{
		"vars.KILN_REPOSITORY": "registry.example.com/os", "vars.KILN_REGISTRY_USERNAME": "bot",
		"secrets.KILN_REGISTRY_PASSWORD": registryPassword, "secrets.KILN_SIGNING_KEY": signingKey, "secrets.COSIGN_PASSWORD": keyPassword,
	})
	type workflow struct {
		Jobs map[string]struct {
			Steps []struct{ With map[string]string }
		}
	}
	for name, text := range load[workflow](t, "github/workflow.yml").Jobs["push"].Steps[1].With {
		values["inputs."+name] = expand(text)
	}
	run()
	j.wantPushed()
	equal(t, "the step's output", read(t, j.home+"/output"), "reference=registry.example.com/os:v1.0@sha256:1234\n")
}

// serveModule makes a folder the job's Go proxy, with a Kiln 0.3.0 that has this
// script and, as its kiln, the stand-in.
func (j *job) serveModule() {
	const module = "github.com/kiln/kiln"
	t, goMod := j.t, "module "+module+"\ngo 1.21\n"
	var archive bytes.Buffer
	z := zip.NewWriter(&archive)
	for name, text := range map[string]string{
		"go.mod":           goMod,
		"ci/kiln-ci.sh":    read(t, "kiln-ci.sh"),
		"cmd/kiln/main.go": `package main; import ("os"; "syscall"); func main() { panic(syscall.Exec(os.Getenv("STAND_IN"), os.Args, os.Environ())) }`,
	} {
		w, err := z.Create(module + "@v0.3.0/" + name)
		must(t, err)
		_, err = w.Write([]byte(text))
		must(t, err)
	}
	must(t, z.Close())
	for name, text := range map[string]string{"list": "v0.3.0\n", "v0.3.0.info": `{"Version":"v0.3.0"}`, "v0.3.0.mod": goMod, "v0.3.0.zip": archive.String()} {
		write(t, filepath.Join(j.home, "proxy", module, "@v", name), text)
	}
	cache, err := exec.Command("go", "env", "GOCACHE").Output()
	must(t, err)
	j.set("KILN_PROGRAM=", "STAND_IN="+abs(t, "testdata/kiln.sh"), "GOPROXY=file://"+j.home+"/proxy", "GOSUMDB=off",
		"GOFLAGS=-modcacherw", "GOTOOLCHAIN=local", "GOCACHE="+strings.TrimSpace(string(cache)))
	j.sh("go telemetry off") // or go leaves a process writing to the job's home
}

func TestTheTemplatesOwnJobs(t *testing.T) {
	j := newJob(t, "gitlab")
	j.serveModule()
	template := includeTemplate(t, "")
	var variables map[string]string
	must(t, new(template["variables"]).Decode(&variables))
	for name, text := range variables {
		j.set(name + "=" + text)
	}
	run := func(name string) string {
		var job struct {
			Before []string `yaml:"before_script"`
			Script []string
		}
		must(t, new(template[".kiln"]).Decode(&job))
		must(t, new(template[name]).Decode(&job))
		return j.sh(strings.Join(append(job.Before, job.Script...), "\n"))
	}
	if out := run("kiln:build"); !strings.Contains(out, "installing Kiln v0.3.0") {
		t.Errorf("the lock's release was not installed:\n%s", out)
	}
	j.set("MOVED=vim 1 -> 2")
	if out := run("kiln:update"); strings.Contains(out, "installing") || len(j.changes) != 1 {
		t.Errorf("want one change and the cached Kiln, got %v and\n%s", j.changes, out)
	}
	j.tag()
	run("kiln:publish")
	equal(t, "uploads", j.uploaded(), "demo-amd64.qcow2 SHA256SUMS")

	// A variable of the type file holds a path.
	write(t, j.home+"/variable", signingKey)
	j.set("KILN_REPOSITORY=registry.example.com/os", "KILN_REGISTRY_USERNAME=bot", "KILN_REGISTRY_PASSWORD="+registryPassword,
		"KILN_SIGNING_KEY="+j.home+"/variable", "COSIGN_PASSWORD="+keyPassword)
	run("kiln:push")
	j.wantPushed()
}

// includeTemplate fills in the template's input as GitLab does.
func includeTemplate(t *testing.T, stage string) (template map[string]yaml.Node) {
	header, body, _ := strings.Cut(read(t, "gitlab/kiln.yml"), "\n---\n")
	var h struct{ Spec action }
	must(t, yaml.Unmarshal([]byte(header), &h))
	must(t, yaml.Unmarshal([]byte(strings.ReplaceAll(body, "$[[ inputs.stage ]]", cmp.Or(stage, h.Spec.Inputs["stage"].Default))), &template))
	return template
}

func TestWhichOfTheTemplatesJobsRun(t *testing.T) {
	template := includeTemplate(t, "images")
	for variables, want := range map[string]string{
		"CI_PIPELINE_SOURCE=push CI_COMMIT_BRANCH=main KILN_REPOSITORY=a/b": "kiln:build",
		"CI_PIPELINE_SOURCE=merge_request_event":                            "",
		"CI_PIPELINE_SOURCE=push CI_COMMIT_TAG=v1":                          "kiln:publish",
		"CI_PIPELINE_SOURCE=push CI_COMMIT_TAG=v1 KILN_REPOSITORY=a/b":      "kiln:publish kiln:push",
		"CI_PIPELINE_SOURCE=schedule CI_COMMIT_BRANCH=main":                 "kiln:update",
	} {
		var running []string
		for _, name := range slices.Sorted(maps.Keys(template)) {
			var job struct {
				Stage string
				Rules []struct{ If string }
			}
			must(t, new(template[".kiln"]).Decode(&job))
			must(t, new(template[name]).Decode(&job))
			equal(t, "the stage of "+name, job.Stage, "images")
			for _, rule := range job.Rules {
				// But for null, these rules mean the same to bash.
				test := exec.Command("bash", "-c", "[[ "+strings.ReplaceAll(rule.If, "null", `""`)+" ]]")
				if test.Env = strings.Fields(variables); test.Run() == nil {
					running = append(running, name)
				}
			}
		}
		equal(t, variables, strings.Join(running, " "), want)
	}
}
