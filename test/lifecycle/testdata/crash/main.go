// Command crash stands in for a component that does not start.
package main

import "log"

func main() { log.Fatal("this build is broken") }
