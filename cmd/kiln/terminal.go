package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/kiln/kiln/manifests"
)

// addYes adds the flag that confirm reads.
func addYes(flags *pflag.FlagSet) { flags.BoolP("yes", "y", false, "answer any question with yes") }

// confirm asks a question, unless the command's --yes has answered it.
func confirm(cmd *cobra.Command, question string) error {
	if yes, err := cmd.Flags().GetBool("yes"); yes || err != nil {
		return err
	}
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return manifests.Inputf("%s asks before it acts, and there is no terminal to ask on; add --yes", cmd.CommandPath())
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", question)
	line, _ := interruptible(cmd.Context(), func() ([]byte, error) { return bufio.NewReader(os.Stdin).ReadBytes('\n') }) // No answer is a no.
	if !bytes.HasSuffix(line, []byte("\n")) {
		fmt.Fprintln(cmd.ErrOrStderr()) // Ctrl-C and Ctrl-D leave the cursor after the question.
	}
	if a := strings.ToLower(strings.TrimSpace(string(line))); a != "y" && a != "yes" {
		return cmp.Or(cmd.Context().Err(), errors.New("nothing was changed"))
	}
	return nil
}

// interruptible lets Ctrl-C end a read that waits for the user, which is left to block until kiln exits.
func interruptible[T any](ctx context.Context, read func() ([]T, error)) ([]T, error) {
	var (
		data []T
		done = make(chan error, 1)
	)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		return data, err
	}
}

// readPassword turns the terminal's echo on again after Ctrl-C too.
func readPassword(ctx context.Context) ([]byte, error) {
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	defer term.Restore(fd, before) //nolint:errcheck // Nothing more can be done for the terminal.
	return interruptible(ctx, func() ([]byte, error) { return term.ReadPassword(fd) })
}

// plainText drops the escape sequences and control characters that firmware
// and systemd write to a console. A sequence may span writes, but not lines.
type plainText struct {
	w     io.Writer
	state escapeState
}

type escapeState int

const (
	inText     escapeState = iota
	inEscape               // after ESC
	inSequence             // after ESC [, until a final byte
	inString               // after ESC ] or ESC P, until BEL or ESC \
)

func (p *plainText) Write(data []byte) (int, error) {
	text := make([]byte, 0, len(data))
	for _, b := range data {
		switch {
		case b == 0x1b:
			p.state = inEscape
		case b == '\n', p.state == inText && (b >= ' ' && b != 0x7f || b == '\t'):
			p.state, text = inText, append(text, b)
		case p.state == inEscape && b == '[':
			p.state = inSequence
		case p.state == inEscape && (b == ']' || b == 'P'):
			p.state = inString
		case p.state == inEscape && b >= '0', p.state == inSequence && b >= '@', p.state == inString && b == '\a':
			p.state = inText
		}
	}
	_, err := p.w.Write(text)
	return len(data), err
}
