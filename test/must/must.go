// Package must spares tests the handling of errors that they do not expect.
// It panics, so it works in any goroutine and in a package's variables too.
package must

// Get returns v.
func Get[T any](v T, err error) T {
	Do(err)
	return v
}

// Do is Get for a call that returns only an error.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}
