package control

import (
	"context"
	"reflect"
	"sync"
)

// Value is a variable whose changes wake those who follow it.
type Value[T any] struct {
	mu        sync.Mutex
	v         T
	followers map[chan<- struct{}]struct{}
}

// Trigger is a Value of whatever type.
type Trigger interface {
	follow(wake chan<- struct{}) (stop func())
}

// Input is a Value that a controller only reads.
type Input[T any] interface {
	Trigger
	Get() T
	Await(ctx context.Context, ok func(T) bool) (T, error)
	While(ctx context.Context, ok func(T) bool, cause error) (context.Context, func())
}

// Get returns the value, which the caller must not alter.
func (x *Value[T]) Get() T {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.v
}

// Set wakes nobody unless the value differs.
func (x *Value[T]) Set(v T) { x.Update(func(old *T) { *old = v }) }

// Update changes a copy, so change must replace maps and slices rather than alter them.
func (x *Value[T]) Update(change func(*T)) {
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
func (x *Value[T]) follow(wake chan<- struct{}) (stop func()) {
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

// Await returns the value once it satisfies ok.
func (x *Value[T]) Await(ctx context.Context, ok func(T) bool) (T, error) {
	wake := make(chan struct{}, 1)
	defer x.follow(wake)()
	for {
		v := x.Get()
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

// While returns a context that ends, with cause, when the value stops satisfying ok.
func (x *Value[T]) While(ctx context.Context, ok func(T) bool, cause error) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		_, _ = x.Await(ctx, func(v T) bool { return !ok(v) })
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}
