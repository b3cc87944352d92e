"""The networks. In shape comments: W words, S sentences, M mentions, N entities, P pairs, R relations, d the width."""
