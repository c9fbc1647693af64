package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/source/component"
)

// packedBoots is set by make dist: see component.Self.Boots.
var packedBoots string

func newVersion() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print Kiln's version, as kiln.lock records it",
		Example: "  kiln version\n  kiln version --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !asJSON {
				_, err := fmt.Fprintln(cmd.OutOrStdout(), "kiln version", kilnVersion())
				return err
			}
			return printJSON(cmd.OutOrStdout(), struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{kilnVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with the Go and the platform that it was compiled for")
	return cmd
}

func runningKiln() (self component.Self, err error) {
	if self.Executable, err = os.Executable(); err == nil {
		self.Executable, err = filepath.EvalSymlinks(self.Executable)
	}
	self.Version, self.Boots = kilnVersion(), packedBoots
	self.Published = self.Version != "devel" && !strings.HasSuffix(self.Version, "+dirty")
	if info, ok := debug.ReadBuildInfo(); ok {
		self.Sum = info.Main.Sum
	}
	return self, err
}

// kilnVersion is as the lock records it.
func kilnVersion() (version string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		version = strings.Trim(strings.TrimPrefix(info.Main.Version, "v"), "()")
	}
	return cmp.Or(version, "devel")
}
