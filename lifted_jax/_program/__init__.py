"""The one program that every exact method on a ground model runs, and the planners that write it."""
