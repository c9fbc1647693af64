package protocol

import (
	"fmt"
	"slices"
	"strings"
)

// Finding is a problem of the cluster, or one that some nodes have alike. The remedy is the first node's.
type Finding struct {
	Problem
	// Who names the first few of those nodes.
	Who string `json:"who,omitempty"`
}

func (f Finding) String() string {
	if f.Who == "" {
		return f.Message
	}
	return f.Who + ": " + f.Message
}

// Findings lists the cluster's problems and then its nodes'.
func (s Status) Findings() (all []Finding) {
	for _, p := range s.Problems {
		all = append(all, Finding{Problem: p})
	}
	places, names := map[string]int{}, map[int][]string{}
	for _, n := range s.Nodes {
		for _, p := range n.Problems {
			at, known := places[p.Message]
			if !known {
				at, places[p.Message] = len(all), len(all)
				all = append(all, Finding{Problem: p})
			}
			names[at] = append(names[at], n.Name)
		}
	}
	for at, nodes := range names {
		all[at].Who = SomeOf(nodes)
	}
	return all
}

// Faults are the Findings that keep the cluster from being well.
func (s Status) Faults() []Finding {
	return slices.DeleteFunc(s.Findings(), func(f Finding) bool { return f.Notice })
}

// SomeOf keeps a list of names short in a large cluster.
func SomeOf(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
