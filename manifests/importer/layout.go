package importer

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// placed is a setting at its path in the manifest. Those of several machines may share one place.
type placed struct {
	path     []string
	settings []*setting
}

// layout writes each per-node setting at the widest place where it holds.
func (c *conversion) layout() (all []placed) {
	for _, id := range vars.Keys(c.cluster) {
		if s := c.cluster[id]; !s.stock && !s.refused {
			all = append(all, placed{s.path, []*setting{s}})
		}
	}
	done := map[*setting]bool{}
	share := func(hosts []*host, least int, place ...string) {
		tried := map[string]bool{}
		for _, h := range hosts {
			for id, s := range h.settings {
				if !tried[id] && !done[s] && !s.stock && !s.refused && (!s.personal() || place[0] == "nodes") {
					tried[id] = true
					if same := common(hosts, id, s); len(same) >= least {
						all = append(all, placed{slices.Concat(place, s.path), same})
						for _, s := range same {
							done[s] = true
						}
					}
				}
			}
		}
	}
	fix := func(h *host, v any, path ...string) {
		all = append(all, placed{path, []*setting{{value: v, at: h.at, vital: true}}})
	}
	share(c.hosts, min(2, len(c.hosts)), "cluster", "node")
	roles := map[string][]*host{}
	for _, h := range c.hosts {
		roles[h.role] = append(roles[h.role], h)
	}
	for role, hosts := range roles {
		first, runs := hosts[0], []manifests.Duty{manifests.Duty(role)}
		if !slices.ContainsFunc(hosts, func(h *host) bool { return !slices.Equal(h.runs, first.runs) }) || !first.plays(runs[0]) {
			if !slices.Equal(runs, first.runs) {
				fix(first, vars.List(first.runs), "roles", role, "runs")
			}
			runs = first.runs
		}
		if first.name == "" {
			fix(first, first.count, "roles", role, "count")
			share(hosts, 1, "roles", role)
			continue
		}
		share(hosts, 2, "roles", role)
		for _, h := range hosts {
			fix(h, role, "nodes", h.name, "role")
			if !slices.Equal(h.runs, runs) {
				fix(h, vars.List(h.runs), "nodes", h.name, "runs")
			}
			share([]*host{h}, 1, "nodes", h.name)
		}
	}
	return all
}

// common returns each machine's copy of a setting, if all that take it agree on it.
func common(hosts []*host, id string, like *setting) (same []*setting) {
	for _, h := range hosts {
		if s := h.settings[id]; s != nil && !s.refused && reflect.DeepEqual(s.value, like.value) {
			same = append(same, s)
		} else if h.takes(like) {
			return nil
		}
	}
	return same
}

// validManifest leaves out what validate refuses, and says so under its variable. It
// refuses the input where that would give another cluster: for machines, addresses and ranges.
func (c *conversion) validManifest() (string, error) {
	for {
		all := c.layout()
		text, err := encode(all, c.hosts)
		if err != nil {
			return "", err
		}
		_, err = manifests.Parse("the imported manifest", []byte(text), nil)
		problems, invalid := errors.AsType[manifests.Problems](err)
		if !invalid {
			credit(all)
			c.creditServants(all)
			doc, err := manifests.ParseInUse("the imported manifest", []byte(text))
			c.warnings = append(c.warnings, doc.Warnings...)
			return text, err
		}
		if fatal := c.prune(all, problems); len(fatal) > 0 {
			return "", refusal(fatal)
		}
	}
}

// prune returns the problems that leaving a setting out cannot mend, each at its place in the input.
func (c *conversion) prune(all []placed, problems manifests.Problems) (fatal manifests.Problems) {
	below := map[string][]*setting{}
	for _, p := range all {
		for i := range p.path {
			key := strings.Join(p.path[:i+1], ".")
			below[key] = append(below[key], p.settings...)
		}
	}
	for _, problem := range problems {
		key := problem.Path
		for below[key] == nil && key != "" {
			key = key[:max(strings.LastIndexAny(key, ".["), 0)]
		}
		culprits := below[key]
		whole := !strings.Contains(key, ".") || key == "cluster.node"
		if i := slices.IndexFunc(culprits, func(s *setting) bool { return s.vital }); whole && key != "name" || i >= 0 ||
			strings.HasPrefix(problem.Path, "cluster.network.") || strings.HasPrefix(key, "nodes.") && strings.HasSuffix(key, ".ip") {
			fatal = append(fatal, c.blame(problem, culprits, max(i, 0)))
			continue
		}
		for _, s := range culprits {
			s.refused = true
			for _, v := range s.variables() {
				v.refusal = fmt.Sprintf("is left out, since Kiln refuses it as %s: %s", key, problem.Message)
				v.settle(Unsupported, v.refusal)
			}
		}
	}
	return fatal
}

func (c *conversion) blame(problem manifests.Problem, culprits []*setting, i int) manifests.Problem {
	problem.Position = c.at
	if len(culprits) == 0 || len(culprits) > 1 && !culprits[i].vital {
		return problem
	}
	s := culprits[i]
	if s.at.File != "" {
		problem.Position = s.at
	}
	if s.from != nil {
		problem.Path = s.from.Name + " (as " + problem.Path + ")"
	}
	return problem
}

func refusal(problems manifests.Problems) error {
	if len(problems) == 1 {
		return problems
	}
	lines := make([]string, len(problems))
	for i, p := range problems {
		lines[i] = p.String()
	}
	if len(lines) > 20 {
		lines = append(lines[:20], "and more")
	}
	return manifests.Inputf("the input does not describe a cluster that can run:\n%s", strings.Join(lines, "\n"))
}

func (s *setting) variables() []*Variable {
	if s.from == nil {
		return nil
	}
	return append(slices.Clip(s.more), s.from)
}
