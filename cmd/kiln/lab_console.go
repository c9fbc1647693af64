package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
	"github.com/kiln/kiln/manifests"
)

// leaveKey is Ctrl-], as in telnet and virsh.
const leaveKey = 0x1d

func newLabConsole(g *labGlobals) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "console NAME",
		Short: "Show a machine's console, or the rendezvous' log",
		Long: `Show all that a machine has written to its console, or the rendezvous' log.
On a terminal it stays attached and passes your keys on, until Ctrl-].`,
		Example: `  kiln lab console control-plane-1
  kiln lab console rendezvous | tail`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			l, err := g.find()
			if err != nil {
				return err
			}
			names, err := l.Resolve(args)
			if err != nil {
				return err
			}
			if len(names) > 1 {
				return manifests.Inputf("the rendezvous has %d members; name one, such as %s", len(names), names[0])
			}
			log, err := os.Open(l.ConsolePath(names[0]))
			if errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s has never been on; kiln lab start %[1]s powers it on", names[0])
			} else if err != nil {
				return err
			}
			defer log.Close()
			if _, isNode := l.Node(names[0]); isNode && onTerminal() {
				return attach(cmd, l, names[0], log)
			}
			out := cmd.OutOrStdout()
			if !display.TerminalOf(out).Live() {
				out = &plainText{w: out}
			}
			return copyLog(cmd.Context(), out, log, follow)
		},
	}
	cmd.Flags().BoolVar(&follow, "follow", false, "go on printing, even when not on a terminal")
	return cmd
}

func onTerminal() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
}

func attach(cmd *cobra.Command, l *lab.Lab, name string, log *os.File) error {
	fmt.Fprintf(cmd.ErrOrStderr(), "The console of %s; Ctrl-] leaves it.\n", name)
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return err
	}
	defer term.Restore(int(os.Stdin.Fd()), before) //nolint:errcheck // Nothing more can be done for the terminal.
	ctx, leave := context.WithCancel(cmd.Context())
	defer leave()
	go func() {
		defer leave()
		for keys := make([]byte, 1024); ; {
			n, err := os.Stdin.Read(keys)
			if err != nil || bytes.IndexByte(keys[:n], leaveKey) >= 0 {
				return
			}
			if _, err := supervisor.Do(ctx, l, supervisor.Request{Verb: supervisor.Type, Names: []string{name}, Keys: keys[:n]}); err != nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "\r\nkiln: %v\r\n", err)
			}
		}
	}()
	return copyLog(ctx, cmd.OutOrStdout(), log, true)
}

func copyLog(ctx context.Context, w io.Writer, log *os.File, follow bool) error {
	for {
		if _, err := io.Copy(w, log); err != nil || !follow {
			return err
		}
		if _, err := os.Stat(log.Name()); err != nil {
			return errors.New("the lab has been removed")
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(20 * time.Millisecond):
		}
	}
}
