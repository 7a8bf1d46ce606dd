"""Plans: small programs that give a tree for any number of terms."""
