// Package meter says in numbers how far slow work has come, for a progress bar.
package meter

// Unit is what a Count counts.
type Unit string

// The units.
const (
	Bytes    Unit = "bytes"
	Modules  Unit = "modules"
	Packages Unit = "packages"
)

// Count is an amount of work. Total is zero if it is not known.
type Count struct {
	Done, Total int64
	Unit        Unit
}

// Task is work that may run beside other work.
type Task struct {
	Title string
	// Minor marks one of many small tasks, which is worth showing only if it takes long.
	Minor bool
}

// Watcher is told of each task as it starts. It and its results may be called from several goroutines.
type Watcher func(Task) (count func(Count), end func(error))

// Start calls w, which may be nil.
func (w Watcher) Start(t Task) (count func(Count), end func(error)) {
	if w == nil {
		return func(Count) {}, func(error) {}
	}
	return w(t)
}
