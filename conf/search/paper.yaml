method: paper
components: in_turn
screen_size: 10
