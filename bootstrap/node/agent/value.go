package agent

import (
	"context"
	"reflect"
	"sync"
)

// value is a variable whose changes wake those who follow it.
type value[T any] struct {
	mu        sync.Mutex
	v         T
	followers map[chan<- struct{}]struct{}
}

// input is a value of whatever type.
type input interface {
	follow(wake chan<- struct{}) (stop func())
}

func (x *value[T]) get() T {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.v
}

func (x *value[T]) set(v T) { x.update(func(old *T) { *old = v }) }

// update changes a copy, so change must replace maps and slices rather than alter them.
func (x *value[T]) update(change func(*T)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	v := x.v
	if change(&v); reflect.DeepEqual(v, x.v) {
		return
	}
	x.v = v
	for wake := range x.followers {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// follow wants a channel with room for one, in which changes run together.
func (x *value[T]) follow(wake chan<- struct{}) (stop func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.followers == nil {
		x.followers = map[chan<- struct{}]struct{}{}
	}
	x.followers[wake] = struct{}{}
	return func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		delete(x.followers, wake)
	}
}

// await returns the value once it satisfies ok.
func (x *value[T]) await(ctx context.Context, ok func(T) bool) (T, error) {
	wake := make(chan struct{}, 1)
	defer x.follow(wake)()
	for {
		v := x.get()
		if ok(v) {
			return v, nil
		}
		select {
		case <-ctx.Done():
			return v, context.Cause(ctx)
		case <-wake:
		}
	}
}

// while returns a context that ends, with cause, when the value stops satisfying ok.
func (x *value[T]) while(ctx context.Context, ok func(T) bool, cause error) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		_, _ = x.await(ctx, func(v T) bool { return !ok(v) })
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}
