// Races unless it has an argument.
int launch(_Bool is_correct);

int main(int count, char **arguments) { return launch(count > 1 && arguments[1]); }
