package manifests

import (
	_ "embed"
	"fmt"
	"strings"
)

//go:embed starter.yaml
var starter string

// Starter is a short, commented manifest that builds and runs in the lab as it is.
func Starter() string { return starter }

// StarterAt is Starter for real machines, with a control plane at each of the URLs.
func StarterAt(urls []string) string {
	head, rest, _ := strings.Cut(starter, "# Outside the lab")
	_, roles, _ := strings.Cut(rest, "\nroles:")
	head += "# Where the control planes will be. Boot the machines, and run `kiln up`.\nrendezvous:\n  hosted: true\n  urls:\n"
	for _, url := range urls {
		head += fmt.Sprintf("    - %q\n", url)
	}
	return head + "\nroles:" + strings.Replace(roles, "control-plane: {count: 1}", fmt.Sprintf("control-plane: {count: %d}", len(urls)), 1)
}
